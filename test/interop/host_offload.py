"""Lets vLLM's offloading connector run on the CPU.

The connector refuses to start without a GPU, because it copies blocks with CUDA.
This spec replaces that copy alone. The scheduler, the tiers and their events stay vLLM's.
"""

from __future__ import annotations

from typing import Any

import torch  # type: ignore[import-not-found]
from vllm.v1.kv_offload import base  # type: ignore[import-not-found]
from vllm.v1.kv_offload.cpu import shared_offload_region  # type: ignore[import-not-found]
from vllm.v1.kv_offload.tiering import spec  # type: ignore[import-not-found]


class Copier(base.OffloadingWorker):  # type: ignore[misc]
    """Copies at once, for one cache group and one block to a chunk."""

    def __init__(self, caches: Any, region: Any) -> None:
        self.region = region
        self.pairs = [
            (
                cache.tensor.view(torch.int8).view(-1, cache.page_size_bytes),
                region.create_next_worker_view(cache.page_size_bytes),
            )
            for cache in caches.tensors
        ]
        self.finished: list[Any] = []

    def submit_store(self, job_id: int, source: Any, target: Any) -> bool:
        for device, host in self.pairs:
            host[target.block_ids.tolist()] = device[source.block_ids.tolist()]
        return self.finish(job_id)

    def submit_load(self, job_id: int, source: Any, target: Any) -> bool:
        for device, host in self.pairs:
            device[target.block_ids.tolist()] = host[source.block_ids.tolist()]
        return self.finish(job_id)

    def finish(self, job_id: int) -> bool:
        self.finished.append(base.TransferResult(job_id, success=True))
        return True

    def get_finished(self) -> list[Any]:
        finished, self.finished = self.finished, []
        return finished

    def wait(self, job_ids: set[int]) -> None:
        pass

    def shutdown(self) -> None:
        self.pairs.clear()
        self.region.cleanup()


class HostOffloadingSpec(spec.TieringOffloadingSpec):  # type: ignore[misc]
    def get_worker(self, caches: Any) -> Copier:
        region = shared_offload_region.SharedOffloadRegion(
            engine_id=self._engine_id,
            num_chunks=self.num_chunks,
            rank=0,
            kv_bytes_per_chunk=self.kv_bytes_per_chunk,
            cpu_page_size=self.cpu_page_size_per_worker,
        )
        return Copier(caches, region)
