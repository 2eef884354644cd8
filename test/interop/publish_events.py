"""Publishes KV events as engines do, with libzmq and msgspec.

Each line of input is a JSON command, and is answered with a line once it is done.
"""

import argparse
import json
import sys
from collections import deque
from typing import Any

import msgspec
import zmq


class Old:
    """Arrays with signed integers for hashes, as older vLLM and SGLang send."""

    class BlockStored(msgspec.Struct, array_like=True, tag="BlockStored"):
        block_hashes: list[int]
        parent_block_hash: int | None
        token_ids: list[int]
        block_size: int
        lora_id: int | None = None
        medium: str | None = None

    class BlockRemoved(msgspec.Struct, array_like=True, tag="BlockRemoved"):
        block_hashes: list[int]
        medium: str | None = None

    class AllBlocksCleared(msgspec.Struct, array_like=True, tag="AllBlocksCleared"):
        pass

    topic_in_replay: tuple[bytes, ...] = ()

    @staticmethod
    def hash(block: int) -> int:
        return -(block << 40)


class New:
    """Maps with whole digests for hashes, as vLLM can send."""

    class BlockStored(msgspec.Struct, omit_defaults=True, tag="BlockStored"):
        block_hashes: list[bytes]
        parent_block_hash: bytes | None
        token_ids: list[int]
        block_size: int
        medium: str | None = None
        group_idx: int = 0

    class BlockRemoved(msgspec.Struct, omit_defaults=True, tag="BlockRemoved"):
        block_hashes: list[bytes]
        medium: str | None = None

    class AllBlocksCleared(msgspec.Struct, tag="AllBlocksCleared"):
        pass

    topic_in_replay: tuple[bytes, ...] = (b"kv",)

    @staticmethod
    def hash(block: int) -> bytes:
        return block.to_bytes(32, "big")


class Publisher:
    def __init__(self, layout: Any, events: str, replay: str, kept: int) -> None:
        self.layout = layout
        self.history: deque[tuple[int, bytes]] = deque(maxlen=kept)
        self.sequence = 0
        # XPUB is PUB that also shows who subscribes.
        self.live: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.XPUB)
        self.live.bind(events)
        self.replay: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.ROUTER)
        self.replay.bind(replay)

    def encode(self, event: dict[str, Any]) -> Any:
        fields = {name: value for name, value in event.items() if name != "type"}
        if "block_hashes" in fields:
            fields["block_hashes"] = list(map(self.layout.hash, fields["block_hashes"]))
        if fields.get("parent_block_hash") is not None:
            fields["parent_block_hash"] = self.layout.hash(fields["parent_block_hash"])
        return getattr(self.layout, event["type"])(**fields)

    def obey(self, command: dict[str, Any]) -> None:
        if command.get("awaitSubscriber"):
            while self.live.recv() != b"\x01":
                pass
            return
        events = [self.encode(event) for event in command["events"]]
        payload = msgspec.msgpack.encode([1.5, events, 0])
        for _ in range(command.get("times", 1)):
            if not command.get("lose"):
                number = self.sequence.to_bytes(8, "big")
                self.live.send_multipart([b"kv", number, payload])
            self.history.append((self.sequence, payload))
            self.sequence += 1

    def answer_replay(self) -> None:
        client, _, first = self.replay.recv_multipart()
        start = int.from_bytes(first, "big")
        wanted = [batch for batch in self.history if batch[0] >= start]
        for sequence, payload in [*wanted, (-1, b"")]:
            number = sequence.to_bytes(8, "big", signed=True)
            head = [client, b"", *self.layout.topic_in_replay]
            self.replay.send_multipart([*head, number, payload])

    def serve(self) -> None:
        poller = zmq.Poller()
        poller.register(self.replay, zmq.POLLIN)
        poller.register(sys.stdin.fileno(), zmq.POLLIN)
        while True:
            if self.replay in dict(poller.poll()):
                self.answer_replay()
            elif line := sys.stdin.readline():
                self.obey(json.loads(line))
                print("done", flush=True)
            else:
                return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layout", choices=["old", "new"])
    parser.add_argument("events")
    parser.add_argument("replay")
    parser.add_argument("kept", type=int, help="batches that can be replayed")
    args = parser.parse_args()
    layout = Old if args.layout == "old" else New
    Publisher(layout, args.events, args.replay, args.kept).serve()


if __name__ == "__main__":
    main()
