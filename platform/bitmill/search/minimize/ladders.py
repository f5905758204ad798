"""For each cost, the best ways that bitmill has to lower it."""

from collections.abc import Iterator

from bitmill import readable
from bitmill.config.errors import InputError, fold, suggest
from bitmill.costs import BYTES, BYTES_DOWN, BYTES_UP, DOWNLOAD_BYTES, LABELS, LATENCY, MODEL_BYTES
from bitmill.exchanges.allreduce import AllReduce
from bitmill.exchanges.ring import Ring
from bitmill.experiment.label_counts import label_counts
from bitmill.experiment.schema import Experiment
from bitmill.inference.formats.onnx_file import GzippedOnnxFile
from bitmill.inference.formats.registry import format_for
from bitmill.optim.optimizers import Sgd
from bitmill.planning.plan import Plan
from bitmill.recipes.supervised import Supervised
from bitmill.runs.folder import Summary
from bitmill.runs.latency import recorded
from bitmill.runs.provenance import hardware_name
from bitmill.search.minimize.changes import budget_for, fine_tuned, low_bit, post_training, resized, tidy
from bitmill.search.minimize.ladder import Changes, Forecast, Ladder, Rungs

_SMALL_SHARE = 0.02
"""A first or last layer with less of the weights keeps more bits, which then cost little."""
_ROUNDED = "post-training"
_DOWNLOAD_BITS = (6, 4, 3, 2, 1.5, 1, 0.7)
"""For each weight."""
_KEPT_ONE_IN = (10, 25, 50, 100, 300, 1000)
_SPARSE_ENOUGH_FOR_SIGNS = 100
_TIMES_FEWER_LABELS = (2, 4, 10, 20, 50, 100, 200)

LADDERS: dict[str, Ladder] = {}
"""By the name of their cost."""


def register(kind: type[Ladder]) -> type[Ladder]:
    LADDERS[kind.cost.name] = kind()
    return kind


def ladder_of(cost: str) -> Ladder:
    if found := next((each for name, each in LADDERS.items() if fold(name) == fold(cost)), None):
        return found
    raise InputError(f"cannot lower '{cost}'. {suggest(cost, LADDERS)}", "minimize.cost")


@register
class FewerBits(Ladder):
    cost, exports = MODEL_BYTES, True

    def rungs(self, baseline: Forecast) -> Rungs:
        experiment = baseline.plan.experiment
        sizes = [layer["weights"] for layer in baseline.estimate.layers] or [0]  # Frozen ones too.
        large = [end for end, at in (("first", 0), ("last", -1)) if sizes[at] > _SMALL_SHARE * sum(sizes)]
        for bits in (8, 6, 4, 3, 2):
            ends = {"layer_bits": dict.fromkeys(large, bits)} if large and bits < 8 else {}
            widths = {"bits": bits} | ends
            yield f"{bits} bits, {_ROUNDED}", post_training(experiment, widths)
            if bits <= 4:
                # In training, `layer_bits` also sets a layer's input, and the first one's is the image.
                inputs = {"activation_bits": 32 if "first" in large else 8, "per_channel": True}
                yield from fine_tuned(f"{bits} bits, trained", experiment, "quantized", widths | inputs)
        small = [end for end in ("first", "last") if end not in large]
        signs = {"order": "all", "scale": True, "keep_float": small}
        yield from fine_tuned("binary weights", experiment, "binarized", signs)

    def trained_rungs(self, baseline: Forecast) -> Rungs:
        return (each for each in self.rungs(baseline) if not each[0].endswith(_ROUNDED))

    def price(self, run: Forecast) -> float | None:
        return run.estimate.model_bytes

    def keys_of_equal_time(self, plan: Plan) -> set[str]:
        return {"bits", "layer_bits"}


@register
class SmallerDownload(Ladder):
    cost, exports = DOWNLOAD_BYTES, True

    def rungs(self, baseline: Forecast) -> Rungs:
        layers = baseline.estimate.layers
        weights = sum(layer["weights"] for layer in layers)
        for bits in _DOWNLOAD_BITS:
            budget = budget_for(weights, len(layers), bits)
            changes = post_training(baseline.plan.experiment, {"max_download_bytes": budget})
            yield f"at most {readable.size(budget)}", changes

    def keys_of_equal_time(self, plan: Plan) -> set[str]:
        return {"max_download_bytes"}

    def ending(self, run: Summary) -> str:
        return GzippedOnnxFile.ending


@register
class FewerBytes(Ladder):
    cost = BYTES_UP

    def rungs(self, baseline: Forecast) -> Rungs:
        experiment = baseline.plan.experiment
        server = {"exchange.name": "parameter-server"} if isinstance(experiment.exchange, AllReduce) else {}
        yield "qsgd, 4 bits", server | {"exchange.compressor": "qsgd"}
        for ratio in _KEPT_ONE_IN:
            name = f"sparse ternary, 1 in {ratio:,}"
            codec = {"exchange.compressor": {"name": "stc", "ratio": ratio}, "exchange.bypass_size": 0}
            if ratio < _SPARSE_ENOUGH_FOR_SIGNS:
                top_k = {"name": "topk", "ratio": ratio, "value_bits": 4, "positions": "golomb"}
                name, codec = f"top-k, 1 in {ratio:,}", {"exchange.compressor": top_k}
            changes = server | codec | _feedback(experiment)
            yield name, changes
            yield f"{name}, at half the rate", changes | {"optimizer.lr": tidy(experiment.optimizer.lr / 2)}

    def price(self, run: Forecast) -> float | None:
        experiment, found = run.plan.experiment, run.estimate
        # These make the bytes of a run differ from those of its first steps.
        ends_early = experiment.patience or experiment.stop_at_target or experiment.max_bytes
        if ends_early or getattr(experiment.exchange, "warmup_epochs", 0):
            return None
        steps = found.replica.steps_per_epoch * experiment.epochs
        return self.cost.of({"metrics": {name: steps * each for name, each in found.bytes_per_step.items()}})

    def check_baseline(self, plan: Plan) -> None:
        experiment = plan.experiment
        if isinstance(experiment.exchange, AllReduce) and experiment.users.count == 1:
            problem = f"is {self.cost.name}, and this experiment sends nothing."
            remedy = "Train it with several users, as in exchange.users=8."
            raise InputError(f"{problem} {remedy}", "minimize.cost")


@register
class FewerBytesBothWays(FewerBytes):
    cost = BYTES

    def rungs(self, baseline: Forecast) -> Rungs:
        """A ring's reply is its last message, which is compressed already."""
        replies = {} if isinstance(baseline.plan.experiment.exchange, Ring) else {"exchange.two_phase": True}
        return ((name, changes | replies) for name, changes in super().rungs(baseline))


@register
class FewerBytesDown(FewerBytesBothWays):
    cost = BYTES_DOWN


def _feedback(experiment: Experiment) -> Changes:
    """Momentum after sparsifying would amplify stale entries, so under `dgc` the users apply it before."""
    optimizer = experiment.optimizer
    key = "momentum" if type(optimizer) is Sgd else "beta1"
    if getattr(experiment.exchange, "error_feedback", None) == "dgc":
        return {}
    if experiment.is_federated or not (momentum := getattr(optimizer, key, 0)):
        return {"exchange.error_feedback": True}
    moved = {"exchange.error_feedback": "dgc", "exchange.feedback_momentum": momentum, f"optimizer.{key}": 0}
    return moved | ({"optimizer.nesterov": False} if getattr(optimizer, "nesterov", False) else {})


@register
class FewerLabels(Ladder):
    cost = LABELS

    def rungs(self, baseline: Forecast) -> Rungs:
        experiment, data = baseline.plan.experiment, baseline.data
        has_features = baseline.plan.start_fingerprint is not None
        instead = experiment.recipe.for_few_labels(has_features)
        shared: Changes = {}
        if not experiment.data.label_budget:  # `balanced`, the default, reads labels that nobody paid for.
            shared["data.label_choice"] = "typical" if has_features else "uniform"
        training: Changes = {}
        if experiment.uses("epochs"):
            # As long as the baseline, and without the validation labels that pick an epoch.
            training = {"validation.keep": "last"} | ({"patience": None} if experiment.patience else {})
            training |= {"stop_at_target": False} if experiment.stop_at_target else {}
        if training and not experiment.is_federated:
            training["steps_per_epoch"] = experiment.epoch_steps(data)
            training |= {"max_steps_per_epoch": None} if experiment.max_steps_per_epoch else {}
        labels = int(self.price(baseline) or 0)
        budgets = (labels // times for times in _TIMES_FEWER_LABELS)
        for budget in (each for each in budgets if each >= len(data.classes)):
            changes, name = shared | {"data.label_budget": budget}, f"{budget:,} labels"
            if has_features and instead:
                yield f"{name}, propagated", changes | {"recipe": instead}
            yield name, changes | training
            if not has_features and experiment.resolved()["recipe"]["name"] == Supervised.name:
                yield f"{name}, FixMatch", changes | training | {"recipe": instead}

    def price(self, run: Forecast) -> float | None:
        return self.cost.of({"metrics": label_counts(run.plan.experiment, run.data)})

    def keys_of_equal_time(self, plan: Plan) -> set[str]:
        return {"label_budget"} if plan.experiment.steps_per_epoch else set()

    def check_baseline(self, plan: Plan) -> None:
        if not plan.data.learned_labels:
            problem = f"is labels, and {plan.experiment.resolved()['recipe']['name']} learns from none."
            raise InputError(f"{problem} Minimize the experiment that does.", "minimize.cost")

    def check_setting(self, keys_naming_baseline: list[str]) -> None:
        if keys_naming_baseline:
            problem = "cannot be the baseline: that has learned from all labels, so none would be saved."
            raise InputError(problem, keys_naming_baseline[0])

    def defaults(self, plan: Plan) -> Changes:
        """The usual choice balances the classes, by reading the labels that are said to be saved."""
        return {"data.label_choice": "uniform"} if plan.experiment.data.label_budget else {}

    def caveats(self, baseline: Plan, answer: Plan) -> Iterator[str]:
        yield "These labels train a model. Finding their number also took the validation and test labels."
        ours, theirs = answer.experiment.data, baseline.experiment.data
        if ours.label_budget and ours.label_choice == "balanced":
            yield "Its labels were balanced by reading hidden ones. data.label_choice: uniform reads none."
        if (ours.train_size, ours.train_fraction) != (theirs.train_size, theirs.train_fraction):
            subset = "All seeds train on the same subset, so the claim holds for that."
            yield f"{subset} data.label_budget draws anew."


@register
class LessTime(Ladder):
    cost, exports = LATENCY, True

    def rungs(self, baseline: Forecast) -> Rungs:
        """Fewer than 8 bits run on the same integer kernels, and are no faster until they are binary."""
        experiment, side = baseline.plan.experiment, baseline.data.image_shape[1]
        yield "8 bits, post-training", post_training(experiment, {"bits": 8})
        for size in (side * 3 // 4, side // 2):
            smaller = resized(experiment, side, size)
            yield f"{size} pixels", smaller
            if experiment.uses("epochs"):
                integers = low_bit(experiment, "quantized", {"bits": 8, "grid": "zero", "per_channel": True})
                yield f"{size} pixels, 8 bits", smaller | integers
        signs = {"activations": "binary", "order": "all"}
        yield from fine_tuned("binary weights and inputs", experiment, "binarized", signs)

    def ending(self, run: Summary) -> str:
        return format_for(recorded(run, "engine") or "torch").ending

    def caveats(self, baseline: Plan, answer: Plan) -> Iterator[str]:
        yield f"Latency is that of one image on one thread of {hardware_name()}."
