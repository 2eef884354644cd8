"""Checks one topic with E2B's official SDKs for Python, and exits with 0 if all holds.

e2b_client.cjs does the same in JavaScript.
"""

import asyncio
import base64
import io
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import e2b
import e2b_code_interpreter as interpreter  # type: ignore[import-untyped]
from e2b import PtySize, Sandbox, SandboxQuery, SandboxState

STRANGER = os.environ["STRANGER_KEY"]
BYTES = bytes(range(256)) * 4096


def expect(got: object, want: object) -> None:
    assert got == want, f"got {got!r:.500}, want {want!r:.500}"


@contextmanager
def raises(kind: type[Exception], text: str = "") -> Iterator[None]:
    try:
        yield
    except kind as error:
        assert text in str(error), f"{error!r} lacks {text!r}"
    else:
        raise AssertionError(f"no {kind.__name__} was raised")


def eventually(holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline, "it has not come about in 30 s"
        time.sleep(0.05)


def seconds_left(sandbox: Sandbox) -> float:
    return (sandbox.get_info().end_at - datetime.now(UTC)).total_seconds()


def pages(query: SandboxQuery, limit: int | None = None) -> list[list[str]]:
    paginator, found = Sandbox.list(query, limit), []
    while paginator.has_next:
        found.append([item.sandbox_id for item in paginator.next_items()])
    return found


def lifecycle() -> None:
    mine = {"from & for": "python=1+1 100%"}
    first = Sandbox.create(metadata=mine, timeout=600, idempotency_key="first")
    expect(Sandbox.create(idempotency_key="first").sandbox_id, first.sandbox_id)
    second = Sandbox.create("base", metadata=mine | {"n": "2"})
    ids = [second.sandbox_id, first.sandbox_id]
    info = first.get_info()
    expect((info.metadata, info.state, info.memory_mb), (mine, "running", 512))
    expect(pages(SandboxQuery(metadata=mine)), [ids])
    expect(pages(SandboxQuery(metadata=mine), limit=1), [ids[:1], ids[1:]])
    expect(pages(SandboxQuery(metadata=mine | {"n": "2"})), [ids[:1]])

    first.files.write("note", "shared")
    expect(Sandbox.connect(first.sandbox_id).files.read("note"), "shared")
    assert 500 < seconds_left(first) <= 600
    first.set_timeout(1200)
    assert 1100 < seconds_left(first) <= 1200

    running = first.commands.run("sleep 99", background=True)
    expect(first.kill(), True)
    with raises(e2b.SandboxNotRunningException):
        running.wait()
    expect((first.kill(), first.is_running()), (False, False))
    with raises(e2b.SandboxNotFoundException):
        Sandbox.connect(first.sandbox_id)
    with raises(e2b.SandboxNotRunningException):
        first.commands.run("true")
    with raises(e2b.SandboxNotRunningException):
        first.files.read("note")

    second.set_timeout(1)
    eventually(lambda: not second.is_running())
    eventually(lambda: pages(SandboxQuery(metadata=mine)) == [[]])


def refusals() -> None:
    with raises(e2b.AuthenticationException):
        Sandbox.create(api_key="e2b_0000")
    with raises(e2b.SandboxException, "no such template"):
        Sandbox.create("absent")
    with raises(e2b.SandboxException, "memoryMB"):
        Sandbox.create(memory_mb=4096)
    with Sandbox.create() as sandbox:
        with raises(e2b.SandboxNotFoundException):
            Sandbox.connect(sandbox.sandbox_id, api_key=STRANGER)
        with raises(e2b.SandboxNotFoundException):
            sandbox.pause(api_key=STRANGER)
        expect(sandbox.kill(api_key=STRANGER), False)
        expect(Sandbox.list(api_key=STRANGER).next_items(), [])
        with raises(e2b.SandboxException, "not served"):
            sandbox.get_metrics()
        with raises(e2b.SandboxException, "memory"):
            sandbox.pause(mode="filesystem")
        expect(sandbox.is_running(), True)


def pause() -> None:
    mine = {"paused by": "python"}
    paused = SandboxQuery(metadata=mine, state=[SandboxState.PAUSED])
    with interpreter.Sandbox.create(
        metadata=mine, lifecycle={"on_timeout": "pause", "auto_resume": True}
    ) as sandbox:
        sandbox.run_code("x = 41")
        sandbox.files.write("note", "kept")
        cat = sandbox.commands.run("head -1", background=True, stdin=True)
        expect(pages(paused), [[]])
        expect((sandbox.pause(), sandbox.pause()), (True, False))
        expect(sandbox.is_running(), False)
        expect(pages(paused), [[sandbox.sandbox_id]])

        resumed = interpreter.Sandbox.connect(sandbox.sandbox_id)
        expect(resumed.run_code("x + 1").text, "42")
        cat = resumed.commands.connect(cat.pid)
        cat.send_stdin("alive\n")
        expect(cat.wait().stdout, "alive\n")

        sandbox.set_timeout(1)
        eventually(lambda: sandbox.get_info().state == "paused")
        expect(sandbox.files.read("note"), "kept")


def commands() -> None:
    with Sandbox.create(envs={"A": "claim", "B": "claim"}) as sandbox:
        run = sandbox.commands.run
        expect(run("whoami; pwd").stdout, "user\n/home/user\n")
        expect(run("whoami", user="root").stdout, "root\n")
        done = run("echo $A $B $PWD; echo € >&2", envs={"B": "call"}, cwd="/tmp")
        expect((done.stdout, done.stderr), ("claim call /tmp\n", "€\n"))
        run("echo >/dev/null")
        with raises(e2b.CommandExitException, "code 3"):
            run("exit 3")
        with raises(e2b.InvalidArgumentException, "/absent"):
            run("true", cwd="/absent")

        # It cannot end until its first output has come.
        asks = run("echo -n ask; cat", background=True, stdin=True)
        expect([process.pid for process in sandbox.commands.list()], [asks.pid])

        def reply(output: str) -> None:
            if output == "ask":
                asks.send_stdin(" one")
                sandbox.commands.stream_input(asks.pid, [" two", b" three"])
                asks.close_stdin()

        expect(asks.wait(on_stdout=reply).stdout, "ask one two three")

        sleeps = run("sleep 99", background=True)
        expect((sleeps.kill(), sleeps.kill()), (True, False))
        with raises(e2b.CommandExitException, "code 137"):
            sleeps.wait()
        with raises(e2b.TimeoutException):
            run("(setsid sleep 99 &); sleep 99 & sleep 99", timeout=1)
        eventually(lambda: "sleep" not in run("cat /proc/*/comm || true").stdout)

        terminal, screen = sandbox.pty.create(PtySize(rows=24, cols=80)), bytearray()
        sandbox.pty.resize(terminal.pid, PtySize(rows=50, cols=100))
        sandbox.pty.send_stdin(terminal.pid, b"stty size; exec cat /etc/passwd -\n")

        def interrupt(output: bytes) -> None:
            was_running = b"root:" in screen
            screen.extend(output)
            if b"root:" in screen and not was_running:
                sandbox.pty.send_stdin(terminal.pid, b"\x03")

        with raises(e2b.CommandExitException, "code 130"):
            terminal.wait(on_pty=interrupt)
        assert b"50 100" in screen, screen


def files() -> None:
    with Sandbox.create() as sandbox:
        files = sandbox.files
        expect(files.write("a/é &?.txt", "text €").path, "/home/user/a/é &?.txt")
        expect(files.read("~/a/é &?.txt"), "text €")
        files.write("a/b/raw", io.BytesIO(BYTES))
        files.write("a/b/zipped", BYTES, gzip=True)
        expect(files.read("a/b/raw", "bytes"), BYTES)
        expect(b"".join(files.read("a/b/zipped", "stream", gzip=True)), BYTES)
        files.write_files([{"path": "c/1", "data": "1"}, {"path": "c/2", "data": ""}])
        expect((files.read("c/1"), files.read("c/2")), ("1", ""))
        names = [entry.name for entry in files.list("a", depth=2)]
        expect(names, ["b", "raw", "zipped", "é &?.txt"])
        info = files.rename("a/b/raw", "d/moved")
        expect((info.size, info.owner), (len(BYTES), "user"))
        expect(files.get_info("d").type, e2b.FileType.DIR)
        expect((files.make_dir("e"), files.make_dir("e")), (True, False))
        files.remove("a")
        expect((files.exists("a"), files.exists("d/moved")), (False, True))
        with raises(e2b.FileNotFoundException):
            files.read("a")
        with raises(e2b.SandboxException, "permission denied"):
            files.write("/etc/mine", "text")
        files.write("/etc/mine", "text", user="root")

        watch, seen = files.watch_dir("e", recursive=True), set[tuple[str, str]]()

        def has_seen(name: str, kind: str) -> bool:
            seen.update((e.name, e.type.value) for e in watch.get_new_events())
            return (name, kind) in seen

        sandbox.commands.run("mkdir e/f; echo >e/f/g")
        eventually(lambda: has_seen("f/g", "create"))
        files.remove("e/f/g")
        eventually(lambda: has_seen("f/g", "remove"))
        watch.stop()


def code() -> None:
    with interpreter.Sandbox.create("plots", envs={"A": "claim"}) as sandbox:
        run, lines = sandbox.run_code, list[str]()
        done = run(
            "import os, sys; x = 41; print(os.environ['A'], os.environ['B'])",
            envs={"B": "call"},
            on_stdout=lambda message: lines.append(message.line),
        )
        expect((lines, done.results, done.execution_count), (["claim call\n"], [], 1))
        done = run("print('warning', file=sys.stderr); {'x': x + 1}")
        expect((done.logs.stderr, done.results[0].json), (["warning\n"], {"x": 42}))
        error = run("x / 0").error
        expect((error.name, error.value), ("ZeroDivisionError", "division by zero"))
        assert "x / 0" in error.traceback, error.traceback
        with raises(e2b.TimeoutException):
            run("while True: pass", timeout=0.5)
        expect(run("x").text, "41")

        done = run("import matplotlib.pyplot as plt; plt.plot([1, 3, 2]); plt.show()")
        expect(done.error, None)
        expect([base64.b64decode(r.png)[:4] for r in done.results], [b"\x89PNG"])

        context = sandbox.create_code_context(cwd="/tmp")
        expect(run("import os; os.getcwd()", context=context).text, "'/tmp'")
        expect(run("x", context=context).error.name, "NameError")
        assert context in sandbox.list_code_contexts()
        sandbox.restart_code_context(context)
        expect(run("os", context=context).error.name, "NameError")
        sandbox.remove_code_context(context)
        with raises(e2b.NotFoundException):
            run("1", context=context)
        with raises(e2b.SandboxException, "not supported"):
            run("1", language="r")
        # Its death in the middle of a cell must not pass for the cell's end.
        with raises(e2b.TimeoutException, "killed"):
            run("too_much = b'x' * 2**30")
    with raises(e2b.TimeoutException, "was not found"):
        run("1")


async def asynchronous() -> None:
    mine = {"made by": "asyncio"}
    async with await interpreter.AsyncSandbox.create(metadata=mine) as sandbox:
        listed = await e2b.AsyncSandbox.list(SandboxQuery(metadata=mine)).next_items()
        expect([item.sandbox_id for item in listed], [sandbox.sandbox_id])
        runs = await asyncio.gather(*(sandbox.commands.run(f"echo {n}") for n in "123"))
        expect([run.stdout for run in runs], ["1\n", "2\n", "3\n"])

        output = asyncio.Queue[str]()
        cat = await sandbox.commands.run(
            "cat", background=True, stdin=True, on_stdout=output.put
        )
        async with sandbox.commands.stream_input(cat.pid) as stdin:
            for word in ("one", "two"):
                await stdin.send(word)
                expect(await output.get(), word)
        await cat.close_stdin()
        expect((await cat.wait()).stdout, "onetwo")

        screen = bytearray()
        terminal = await sandbox.pty.create(PtySize(rows=24, cols=80), screen.extend)
        await sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
        await terminal.wait()
        assert b"24 80" in screen, screen

        watch = await sandbox.files.watch_dir("~", lambda event: output.put(event.name))
        await sandbox.files.write("data", BYTES)
        expect(await output.get(), "data")
        await watch.stop()

        await sandbox.run_code("size = len(open('data', 'rb').read())")
        await sandbox.pause()
        expect(await sandbox.is_running(), False)
        await sandbox.connect()
        expect((await sandbox.run_code("size")).text, str(len(BYTES)))
        expect(await sandbox.files.read("data", "bytes"), BYTES)
        with raises(e2b.SandboxNotFoundException):
            await sandbox.get_info(api_key=STRANGER)
    with raises(e2b.SandboxNotRunningException):
        await sandbox.commands.run("true")
    with raises(e2b.AuthenticationException):
        await e2b.AsyncSandbox.create(api_key="e2b_0000")


TOPICS: dict[str, Callable[[], None]] = {
    "lifecycle": lifecycle,
    "refusals": refusals,
    "pause": pause,
    "commands": commands,
    "files": files,
    "code": code,
    "async": lambda: asyncio.run(asynchronous()),
}

if __name__ == "__main__":
    TOPICS[sys.argv[1]]()
