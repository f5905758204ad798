"""The parameters' gradients as one vector, whose buckets can be used while the backward pass goes on."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from functools import partial

import torch
from torch import Tensor, nn

from bitmill.compression.buckets import Bucket
from bitmill.optim.optimizers import all_gradients


def _nests_passes(loss: Tensor) -> bool:
    """A reentrant checkpoint runs a pass of its own, which may add to a gradient that seemed finished."""
    seen, due = set(), [loss.grad_fn]
    while due:
        if (node := due.pop()) is not None and node not in seen:
            if node.name() == "CheckpointFunctionBackward":
                return True
            seen.add(node)
            due += [earlier for earlier, _ in node.next_functions]
    return False


class FlatGradient:
    def __init__(self, parameters: list[nn.Parameter], device: torch.device) -> None:
        self._parameters, sizes = parameters, [each.numel() for each in parameters]
        self.values = torch.zeros(sum(sizes), device=device)
        # Codecs see every tensor in row-major order, whatever its layout in memory.
        parts = zip(self.values.split(sizes), parameters, strict=True)
        self._views = [part.view(parameter.shape) for part, parameter in parts]
        self._arrive_once: bool | None = None
        """Whether a pass leaves each gradient as it first arrived. The first pass finds that out."""

    def give_to_parameters(self) -> None:
        # Copied, not assigned: fused optimizers need a gradient laid out like its parameter.
        torch._foreach_copy_(all_gradients(self._parameters), self._views)

    def take_from(
        self, loss: Tensor, buckets: Sequence[Bucket], use: Callable[[Bucket], None]
    ) -> Collection[Bucket]:
        """Run the backward pass, while a thread uses the buckets that become whole. Returns those."""
        used: Collection[Bucket] = ()
        copied: Collection[int] = ()
        if not buckets or self._arrive_once is False or _nests_passes(loss):
            loss.backward()
        else:
            used, copied = self._follow(loss, buckets, use)
        gradients = all_gradients(self._parameters)
        if rest := [place for place in range(len(gradients)) if place not in copied]:
            torch._foreach_copy_([self._views[place] for place in rest], [gradients[place] for place in rest])
        return used

    def _follow(
        self, loss: Tensor, buckets: Sequence[Bucket], use: Callable[[Bucket], None]
    ) -> tuple[Collection[Bucket], Collection[int]]:
        """Returns the buckets that were used, and the tensors that were copied."""
        holders, lacking = defaultdict[int, list[Bucket]](list), {each: len(each.places) for each in buckets}
        for bucket in reversed(buckets):
            for place in bucket.places:
                holders[place].append(bucket)
        arrivals, jobs = dict[int, tuple[Tensor, int]](), dict[Bucket, Future[None]]()
        stream = torch.cuda.current_stream(self.values.device) if self.values.is_cuda else None

        def use_in_stream(bucket: Bucket) -> None:
            with torch.cuda.stream(stream) if stream else nullcontext():
                use(bucket)

        def arrive(place: int, parameter: Tensor) -> None:
            if parameter.grad is None or place in arrivals:
                return
            arrivals[place] = parameter.grad, parameter.grad._version
            self._views[place].copy_(parameter.grad)
            if self._arrive_once:
                for bucket in holders[place]:
                    lacking[bucket] -= 1
                    if not lacking[bucket]:
                        jobs[bucket] = thread.submit(use_in_stream, bucket)

        with ThreadPoolExecutor(1, "bitmill-coding") as thread, ExitStack() as hooks:
            for place in holders:
                if (parameter := self._parameters[place]).requires_grad:
                    hooks.enter_context(parameter.register_post_accumulate_grad_hook(partial(arrive, place)))
            loss.backward()
        for job in jobs.values():
            job.result()
        has_changed = any(
            self._parameters[place].grad is not gradient or gradient._version != version
            for place, (gradient, version) in arrivals.items()
        )
        if not self._arrive_once:
            # A change through `.data` raises no version, so this once the values are compared too.
            self._arrive_once = not has_changed and all(
                self._views[place].equal(gradient) for place, (gradient, _) in arrivals.items()
            )
            return (), ()
        if has_changed:
            raise RuntimeError(
                "a parameter's gradient changed after it had been sent. A model whose hooks or nested "
                "backward passes change a finished gradient must do so at every step."
            )
        return jobs, arrivals
