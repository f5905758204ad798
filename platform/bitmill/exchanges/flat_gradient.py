"""The parameters' gradients as one vector, whose buckets can be used while the backward pass goes on."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from functools import partial

import torch
from torch import Tensor, nn

from bitmill.compression.buckets import Bucket
from bitmill.optim.optimizers import all_gradients


class FlatGradient:
    def __init__(self, parameters: list[nn.Parameter], device: torch.device) -> None:
        self._parameters, sizes = parameters, [each.numel() for each in parameters]
        self.values = torch.zeros(sum(sizes), device=device)
        # Codecs see every tensor in row-major order, whatever its layout in memory.
        parts = zip(self.values.split(sizes), parameters, strict=True)
        self._views = [part.view(parameter.shape) for part, parameter in parts]
        self._arrive_once: bool | None = None
        """Whether a pass adds to each gradient only once. The first pass finds that out."""

    def give_to_parameters(self) -> None:
        # Copied, not assigned: fused optimizers need a gradient laid out like its parameter.
        torch._foreach_copy_(all_gradients(self._parameters), self._views)

    def take_from(
        self, backward: Callable[[], None], buckets: Sequence[Bucket], use: Callable[[Bucket], None]
    ) -> Collection[Bucket]:
        """Run the pass, while a thread uses those of the buckets that become whole. Returns those."""
        used: Collection[Bucket] = ()
        copied: Collection[int] = ()
        if not buckets or self._arrive_once is False:
            backward()
        else:
            used, copied = self._follow(backward, buckets, use)
        gradients = all_gradients(self._parameters)
        if rest := [place for place in range(len(gradients)) if place not in copied]:
            torch._foreach_copy_([self._views[place] for place in rest], [gradients[place] for place in rest])
        return used

    def _follow(
        self, backward: Callable[[], None], buckets: Sequence[Bucket], use: Callable[[Bucket], None]
    ) -> tuple[Collection[Bucket], Collection[int]]:
        """Returns the buckets that were used, and the tensors that were copied."""
        holders, lacking = defaultdict[int, list[Bucket]](list), {each: len(each.places) for each in buckets}
        for bucket in reversed(buckets):
            for place in bucket.places:
                holders[place].append(bucket)
        arrivals, jobs = Counter[int](), dict[Bucket, Future[None]]()
        stream = torch.cuda.current_stream(self.values.device) if self.values.is_cuda else None

        def use_in_stream(bucket: Bucket) -> None:
            with torch.cuda.stream(stream) if stream else nullcontext():
                use(bucket)

        def arrive(place: int, parameter: Tensor) -> None:
            if parameter.grad is None:
                return
            arrivals[place] += 1
            if self._arrive_once and arrivals[place] == 1:
                self._views[place].copy_(parameter.grad)
                for bucket in holders[place]:
                    lacking[bucket] -= 1
                    if not lacking[bucket]:
                        jobs[bucket] = thread.submit(use_in_stream, bucket)

        with ThreadPoolExecutor(1, "bitmill-coding") as thread, ExitStack() as hooks:
            for place in holders:
                if (parameter := self._parameters[place]).requires_grad:
                    hooks.enter_context(parameter.register_post_accumulate_grad_hook(partial(arrive, place)))
            backward()
        for job in jobs.values():
            job.result()
        is_repeated = max(arrivals.values(), default=0) > 1
        if not self._arrive_once:
            self._arrive_once = not is_repeated
            return (), ()
        if is_repeated:
            raise RuntimeError(
                "a parameter's gradient grew after it had been sent, since some steps reach it in several "
                "nested backward passes. Give torch.utils.checkpoint the argument use_reentrant=False."
            )
        return jobs, arrivals
