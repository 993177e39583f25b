"""This module works out what each stage is asked, as far as the spec decides it."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

from tensormill import targets
from tensormill.common import limits
from tensormill.errors import InputError
from tensormill.inputs import specs, target_options
from tensormill.targets import cpus
from tensormill.targets.options import Option
from tensormill.tensors import quoted
from tensormill.v1 import stages_pb2 as pb
from tensormill.v1.jobs_pb2 import JobSpec
from tensormill.v1.quantization_pb2 import Gates, Preprocessing, QuantizeOptions

MIN_INT8_SHARE = 0.5


@dataclass(frozen=True)
class Plan:
    """A plan derives the stages' requests from a spec.

    The spec's target must be resolved. `describe` gives the blob of a digest.
    """

    spec: JobSpec
    describe: Callable[[str], pb.Blob]

    def _is_on(self, switch: str) -> bool:
        return getattr(self.spec, switch) or not self.spec.HasField(switch)

    def _blob(self, digest: str) -> pb.Blob | None:
        return self.describe(digest) if digest else None

    @property
    def verify(self) -> bool:
        return self._is_on("verify")

    @property
    def race(self) -> bool:
        return self._is_on("race")

    @property
    def diagnose(self) -> bool:
        return self._is_on("diagnose")

    @property
    def allows_fallback(self) -> bool:
        return self._is_on("fallback")

    @property
    def uses_records(self) -> bool:
        return self._is_on("records")

    @property
    def gates(self) -> Gates:
        given = {field.name: value for field, value in self.spec.ListFields()}
        return Gates(**{name: given.get(name) for name in Gates.DESCRIPTOR.fields_by_name})

    @property
    def is_judged_on_data(self) -> bool:
        return bool(self.gates.ListFields() or self.spec.baseline)

    @cached_property
    def target(self) -> targets.Target:
        return targets.resolve(self.spec.target, chip=self.spec.chip)

    @property
    def quantizes(self) -> bool:
        return self.spec.precision != "f32"

    @property
    def keeps_blocks(self) -> bool:
        """Tell whether weights that arrive quantized in blocks can stay so."""
        is_taken = set(cpus.IN_BLOCKS) <= set(self.target.precisions)
        return is_taken and self.spec.precision in ("f32", *cpus.IN_BLOCKS)

    @property
    def needs_ranges(self) -> bool:
        return self.target.vendor_quantizes and self.spec.precision == "int8"

    @property
    def scores_on_device(self) -> bool:
        """Tell whether the device scores the samples.

        Where the evaluator computes the same, only a gate is worth simulating every one.
        """
        target = self.target
        return not target.is_simulated or target.vendor_quantizes or bool(self.gates.ListFields())

    def check(self) -> None:
        if self.spec.expected and not self.spec.inputs:
            raise InputError("there are expected outputs, but no inputs", "give --inputs too")
        if self.spec.HasField("max_divergence") and not self.verify:
            raise InputError(
                "max_divergence is measured in the comparisons", "leave out --no-verify"
            )
        if self.spec.tune and not self.verify:
            raise InputError("tuning checks each candidate", "leave out --no-verify, or --tune")
        self._check_release_gates()
        if self.target.vendor_quantizes and self.quantizes:
            self._check_for_vendor()
        if len(self.shapes) > limits.MAX_SIGNATURES:
            raise InputError(
                f"{len(self.shapes)} sets of shapes are over the limit of {limits.MAX_SIGNATURES}",
                "give fewer, and pad the inputs to the next larger one",
            )
        if any(dict(a) == dict(b) for a, b in combinations(self.shapes, 2)):
            raise InputError(
                "a set of shapes is given twice",
                "give each once, and write its sizes with x between them",
            )
        if (gates := self.gates.ListFields()) and not (
            self.spec.calibration or self.spec.validation
        ):
            raise InputError(
                f"there is no data to judge {gates[0][0].name} on",
                "give --calibration or --validation, or for a language model, use --max-divergence",
            )

    def _check_release_gates(self) -> None:
        spec, given = self.spec, [field.name for field, _ in self.spec.ListFields()]
        for name in given:
            if name in ("max_regression", "max_slowdown") and not spec.baseline:
                raise InputError(
                    f"{name} needs a baseline", "give --baseline, with a bundle or a job's id"
                )
            if name in ("baseline", "max_latency_ms", "require_checked") and not self.verify:
                raise InputError(f"{name} needs the binary to be run", "leave out --no-verify")
        if "max_regression" in given and not (spec.calibration or spec.validation):
            raise InputError("there is no data to judge max_regression on", "give --validation")

    def _check_for_vendor(self) -> None:
        if self.spec.layer_precisions:
            raise InputError(
                f"the vendor's compiler for {self.spec.target} chooses each layer's precision",
                "leave out the table, and keep a layer in float with --on-cpu",
            )
        if self.needs_ranges and self.spec.more_shapes:
            raise InputError(
                f"int8 for {self.spec.target} takes one set of shapes", "make a build for each"
            )

    def check_choices(self, tunables: Sequence[pb.Tunable]) -> None:
        known = {tunable.key: tunable.candidates for tunable in tunables}
        for key, choice in sorted(self.spec.choices.items()):
            if key not in known:
                raise InputError(
                    f"this build has no kernel {key[:200]!r} to make a choice for",
                    "take the choices from a report for the same model, target and precision",
                )
            if choice not in known[key]:
                raise InputError(
                    f"{choice[:200]!r} is not a candidate for {key!r}",
                    "take the choices from a build with the same target and options, or one of"
                    f" the candidates, whose first are {quoted(known[key][:4])}",
                )

    @property
    def shapes(self) -> list[Mapping[str, pb.Shape]]:
        return specs.signatures(self.spec)

    def importing(
        self, signature: int = 0, typical: Mapping[str, pb.Shape] | None = None
    ) -> pb.ImportRequest:
        spec = self.spec
        own = spec.more_shapes[signature - 1] if signature else None
        inputs, expected = (
            (own.inputs, own.expected) if own and own.inputs else (spec.inputs, spec.expected)
        )
        external = {name: self.describe(digest) for name, digest in spec.external_data.items()}
        return pb.ImportRequest(
            model=pb.SourceModel(
                onnx=self.describe(spec.model),
                external_data=external,
                functions=self._blob(spec.functions),
                kernels=self._blob(spec.kernels),
            ),
            options=pb.ModelOptions(
                shapes=self.shapes[signature],
                input_names=spec.input_names,
                output_names=spec.output_names,
                typical=typical,
            ),
            verify=self.verify,
            inputs=self._blob(inputs),
            expected=self._blob(expected),
            generation=self._blob(spec.generation),
            inputs_may_not_fit=bool(spec.more_shapes),
        )

    def data(self, role: str) -> pb.Data | None:
        spec = self.spec
        if not getattr(spec, role):
            return None
        preprocessing = Preprocessing()
        preprocessing.CopyFrom(spec.preprocess)
        # A table of labels is for the data that the gates are judged on.
        is_judged = role == "validation" or not spec.validation
        return pb.Data(
            role=role,
            name=spec.file_names.get(role, ""),
            content=self.describe(getattr(spec, role)),
            labels=self._blob(spec.labels) if is_judged else None,
            tokenizer=self._blob(spec.tokenizer),
            preprocessing=preprocessing,
        )

    @property
    def min_int8_share(self) -> float:
        return self.spec.min_int8_share if self.spec.HasField("min_int8_share") else MIN_INT8_SHARE

    def quantizing(self, table: Mapping[str, str]) -> QuantizeOptions:
        """Return the quantizer's options, with the spec's table under the layers' own names.

        They hold the target's rules and not its name, so that like targets share the result.
        """
        spec, target = self.spec, self.target
        rules, is_bf16 = target.int8, target.multiplies_bf16 and spec.precision == "bf16"
        return QuantizeOptions(
            precision=spec.precision,
            method=spec.method or "auto",
            symmetric=spec.symmetric or not rules.asymmetric,
            per_channel=self._is_on("per_channel") and rules.per_channel,
            equalize=self._is_on("equalize") and rules.equalize,
            bias_correction=self._is_on("bias_correction"),
            round_activations=target.multiplies_f16 or is_bf16,
            keep_f16=target.keeps_f16 or is_bf16,
            round_attention=target.keeps_f16,
            promoted=target.promotes_to.removeprefix("f32"),
            multiplier_bits=rules.multiplier_bits,
            signed_levels=rules.signed,
            only_ranges=target.vendor_quantizes,
            layer_precisions=table,
            min_int8_share=self.min_int8_share,
        )

    def generating(
        self, modules: list[dict[str, pb.Module]], precision: str, choices: Mapping[str, str]
    ) -> pb.CodegenRequest:
        return pb.CodegenRequest(
            modules=[
                pb.StageModule(stage=name, module=module, signature=signature)
                for signature, by_stage in enumerate(modules)
                for name, module in by_stage.items()
            ],
            target=self.spec.target,
            precision=precision,
            options=self._codegen_options(choices),
            chip=self.spec.chip if self.spec.HasField("chip") else None,
        )

    def measuring(self, bundle: pb.Blob) -> pb.MeasureRequest:
        return pb.MeasureRequest(
            bundle=bundle,
            baseline=self._blob(self.spec.baseline),
            max_slowdown=self.spec.max_slowdown,
            max_seconds=self.spec.max_latency_ms / 1e3,
        )

    def _codegen_options(self, choices: Mapping[str, str]) -> pb.CodegenOptions:
        given = {x: value for x, value in self._target_options.items() if x in self.target.options}
        if cpus.HOST in self.target.options:  # the default is this machine's to decide
            given[cpus.HOST] = cpus.host_named(self.spec.host)
        return pb.CodegenOptions(
            choices=choices,
            target_options={
                x.name: json.dumps(value, sort_keys=True) for x, value in given.items()
            },
            vendor_precision=self.spec.precision * self.target.vendor_quantizes,
        )

    @cached_property
    def _target_options(self) -> dict[Option[Any], Any]:
        """Return those that are not a switch's default, so that spelling one out changes no key."""
        given = target_options.given_in(self.spec).items()
        return {option: value for option, value in given if value is not option.default}

    def unused_options(self) -> list[str]:
        """Return the names of those that were given, and mean nothing to this target."""
        unused = (x.name for x in self._target_options if x not in self.target.options)
        return list(dict.fromkeys(name.partition(".")[0] for name in unused))
