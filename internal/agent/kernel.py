"""Runs a context's cells, with the standard library alone. kernel.go has the protocol."""

from __future__ import annotations

import ast
import base64
import builtins
import contextlib
import io
import json
import linecache
import os
import re
import signal
import sys
import traceback
import types
from collections.abc import Coroutine, Iterator
from typing import Any

CELLS, EVENTS = 3, 4
COROUTINE_FLAG = 0x80  # inspect.CO_COROUTINE, without that slow import
FORMS = {
    "html": "text/html",
    "markdown": "text/markdown",
    "svg": "image/svg+xml",
    "png": "image/png",
    "jpeg": "image/jpeg",
    "pdf": "application/pdf",
    "latex": "text/latex",
    "json": "application/json",
    "javascript": "application/javascript",
}


def png_of(figure: Any) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format="png", bbox_inches="tight")
    return image.getvalue()


def is_figure(value: object) -> bool:
    module = sys.modules.get("matplotlib.figure")
    return module is not None and isinstance(value, module.Figure)


def ask(value: object, method: str) -> Any:
    """Returns what one of IPython's display methods gives, without its metadata."""
    if not hasattr(type(value), method):
        return None
    try:
        form = getattr(value, method)()
    except Exception:  # noqa: BLE001 - the other forms still serve
        return None
    return form[0] if isinstance(form, tuple) and form else form


def forms_of(value: object) -> dict[str, Any]:
    forms: dict[str, Any] = {"text": repr(value)}
    bundle = ask(value, "_repr_mimebundle_")
    for name, media_type in FORMS.items():
        form = bundle.get(media_type) if isinstance(bundle, dict) else None
        if form is None:
            form = ask(value, f"_repr_{name}_")
        if name == "png" and is_figure(value):
            form = png_of(value)
        if name == "json" and form is None and type(value) in (dict, list):
            form = value
        if isinstance(form, bytes):
            form = base64.b64encode(form).decode()
        if form is not None:
            with contextlib.suppress(TypeError, ValueError, RecursionError):
                json.dumps(form, allow_nan=False)
                forms[name] = form
    return forms


def parse(code: str, name: str) -> ast.Module:
    """Also takes the two habits that models bring from notebooks: !command and %matplotlib."""
    try:
        return ast.parse(code, name)
    except SyntaxError:
        code = re.sub(r"(?m)^([ \t]*)%matplotlib\b.*$", r"\1pass", code)
        code = re.sub(
            r"(?m)^([ \t]*)!(?!=)(.+)$",
            lambda line: f"{line[1]}_ = __import__('os').system({line[2]!r})",
            code,
        )
    return ast.parse(code, name)


def reseed(seed: bytes) -> None:
    """Parts this copy's random numbers from those of the snapshot's other copies."""
    if "random" in sys.modules:
        sys.modules["random"].seed(seed)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(list(seed))
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(int.from_bytes(seed[:7], "big"))


@contextlib.contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


class Kernel:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.count = 0
        self.is_interruptible = False
        self.loop: Any = None
        self.events = os.fdopen(os.dup(EVENTS), "wb")
        self.cells = os.fdopen(os.dup(CELLS), "rb")
        os.closerange(CELLS, EVENTS + 1)  # children inherit these, but not the copies
        self.outputs = [sys.stdout, sys.stderr]
        for output in self.outputs:
            if isinstance(output, io.TextIOWrapper):
                output.reconfigure(
                    encoding="utf-8",
                    errors="backslashreplace",
                    line_buffering=True,
                    write_through=False,
                )
        # As __main__, what cells define can be pickled.
        self.main = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(builtins)["display"] = self.display
        sys.meta_path.insert(0, self)
        sys.path.insert(0, "")

    def serve(self) -> None:
        signal.signal(signal.SIGINT, self.interrupt)
        for line in self.cells:
            self.run(json.loads(line))
            self.emit(type="done")

    def interrupt(self, _signal: int, _frame: object) -> None:
        if self.is_interruptible:
            raise KeyboardInterrupt

    def flush(self) -> None:
        for output in (sys.stdout, sys.stderr, *self.outputs):
            with contextlib.suppress(Exception):
                output.flush()

    def emit(self, **event: object) -> None:
        self.flush()
        self.events.write(f"\n{json.dumps(event)}\n".encode())
        self.events.flush()

    def run(self, cell: dict[str, Any]) -> None:
        self.count += not cell.get("is_setup")
        os.environ.update(cell.get("claim_env", {}))
        with environment(cell.get("env", {})):
            try:
                try:
                    if "seed" in cell:
                        reseed(base64.b64decode(cell["seed"]))
                    self.is_interruptible = True
                    self.emit(type="number_of_executions", execution_count=self.count)
                    value = self.evaluate(cell["code"])
                    self.leave_if_forked(0)
                    if value is not None:
                        vars(self.main)["_"] = value
                        self.show(value, is_main=True)
                    self.show_figures()
                finally:
                    self.is_interruptible = False
            except BaseException as error:  # noqa: BLE001 - exit() must not end the context
                self.leave_if_forked(exit_code_of(error))
                self.report(error)

    def leave_if_forked(self, status: int) -> None:
        if os.getpid() != self.pid:
            self.flush()
            os._exit(status)

    def evaluate(self, code: str) -> object:
        name = f"<cell {self.count}>"
        linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
        tree = parse(code, name)
        last = tree.body[-1] if tree.body else None
        if not isinstance(last, ast.Expr):
            return self.call(tree, name, "exec")
        tree.body.pop()
        self.call(tree, name, "exec")
        value = self.call(ast.Expression(last.value), name, "eval")
        return None if code.rstrip().endswith(";") else value

    def call(self, tree: ast.Module | ast.Expression, name: str, mode: str) -> object:
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        compiled = compile(tree, name, mode, flags, dont_inherit=True)
        value = eval(compiled, vars(self.main))
        return self.wait_for(value) if compiled.co_flags & COROUTINE_FLAG else value

    def wait_for(self, coroutine: Coroutine[Any, Any, object]) -> object:
        import asyncio  # slow to import, and most contexts never need it

        if self.loop is None or self.loop.is_closed():
            self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        task = self.loop.create_task(coroutine)
        try:
            return self.loop.run_until_complete(task)
        finally:
            if task.cancel():  # or it would go on in the next cell that awaits
                self.loop.run_until_complete(asyncio.wait([task]))

    def report(self, error: BaseException) -> None:
        summary = traceback.TracebackException.from_exception(error)
        frames = [frame for frame in summary.stack if frame.filename != "<kernel>"]
        while frames and not frames[0].filename.startswith("<cell "):
            del frames[0]
        summary.stack[:] = frames
        self.emit(
            type="error",
            name=type(error).__name__,
            value=str(summary),
            traceback="".join(summary.format()),
        )

    def display(self, *values: object) -> None:
        for value in values:
            self.show(value, is_main=False)

    def show(self, value: object, *, is_main: bool) -> None:
        self.emit(type="result", is_main_result=is_main, **forms_of(value))
        if is_figure(value) and "matplotlib.pyplot" in sys.modules:
            sys.modules["matplotlib.pyplot"].close(value)

    def show_figures(self, *_args: object, **_options: object) -> None:
        pyplot = sys.modules.get("matplotlib.pyplot")
        if pyplot is None:
            return
        try:
            for number in pyplot.get_fignums():
                self.display(pyplot.figure(number))
        finally:
            pyplot.close(
                "all"
            )  # one that cannot be drawn must not fail every later cell

    def find_spec(self, name: str, _path: object, _target: object = None) -> None:
        """Has pyplot.show() send its figures. MPLBACKEND would also reach children, which lack the backend."""
        if name == "matplotlib.pyplot":
            backend = sys.modules["sandbox_backend"] = types.ModuleType("backend")
            agg = __import__("matplotlib.backends.backend_agg", fromlist=["*"])
            vars(backend).update(FigureCanvas=agg.FigureCanvas, show=self.show_figures)
            sys.modules["matplotlib"].rcParams["backend"] = "module://sandbox_backend"


def exit_code_of(error: BaseException) -> int:
    if isinstance(error, SystemExit) and not isinstance(error.code, str):
        return error.code if isinstance(error.code, int) else 0
    return 1


if __name__ == "__main__":
    Kernel().serve()
