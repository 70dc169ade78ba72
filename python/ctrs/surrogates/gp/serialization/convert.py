"""Serialisation and validated deserialisation of a fitted model. Factors are recomputed."""

import numpy as np

from ctrs._core import limits
from ctrs._core.validation import Columns, Sample
from ctrs.surrogates.gp.basis import MAX_COMPONENTS, Basis
from ctrs.surrogates.gp.data import Data, check_emulators, check_factors, check_noise, check_size
from ctrs.surrogates.gp.emulator import Emulator
from ctrs.surrogates.gp.inputs import InputMap, count_labels
from ctrs.surrogates.gp.members import Dataset, Linearisation, Member
from ctrs.surrogates.gp.outputs import Outputs, split_datasets_by_emulator
from ctrs.surrogates.gp.posterior import Level, Roughness, Stage
from ctrs.surrogates.gp.serialization import v2, v3
from ctrs.surrogates.gp.structures import FORMS, KERNELS, LINKS, MAX_ANOVA_INPUTS, get_structure
from ctrs.surrogates.gp.training import MAX_MEMBERS
from ctrs.surrogates.outliers import Indices
from ctrs.surrogates.serialization import (
    State,
    ensure_valid_field,
    read_array,
    read_number,
    read_row_indices,
)
from ctrs.surrogates.transforms import Transform

# Lower bound on `max_exact_samples`; a smaller value would create too many blocks.
_MIN_EXACT_SAMPLES = 100


def serialize_model(data: Data, outputs: Outputs) -> v3.FittedState:
    basis = outputs.basis
    return v3.FittedState(
        noises=data.noises,
        calibrated=outputs.is_calibrated,
        centre=data.inputs.centre,
        width=data.inputs.width,
        floor=data.inputs.floor,
        exact_runs=outputs.max_exact_samples,
        basis=None
        if basis is None
        else v2.Basis(
            centres=basis.centres,
            scale=basis.scale,
            directions=basis.directions,
            left_out=basis.truncation_variance,
        ),
        emulators=[
            list(
                map(
                    _serialize_stage,
                    emulator.transforms,
                    emulator.outlier_indices,
                    emulator.stages,
                    strict=True,
                )
            )
            for emulator in outputs.emulators
        ],
    )


def _serialize_stage(transform: Transform, outlier_indices: Indices, stage: Stage) -> v2.Stage:
    return v2.Stage(
        centre=transform.centre,
        spread=transform.scale,
        side=transform.sign,
        pole=transform.pole,
        wild=outlier_indices,
        source=stage.level.source,
        offset=stage.level.offset,
        roughness=stage.roughness.variance,
        exact=stage.roughness.exact,
        members=[_serialize_member(member) for member in stage.members],
    )


def _serialize_member(member: Member) -> v2.Member:
    return v2.Member(
        active=list(member.structure.active),
        link=member.structure.link,
        kernel=member.structure.kernel,
        form=member.structure.form,
        transferred=member.structure.transferred,
        varying_noise=member.structure.varying_noise,
        theta=member.theta,
        weight=member.weight,
        degrees_of_freedom=member.degrees_of_freedom,
        slope_features=member.linearisation.features,
        slope_weights=member.linearisation.weights,
    )


def deserialize_model(
    samples: list[Sample], columns: Columns, state: State
) -> tuple[Data, Outputs]:
    check_size(samples, columns)
    noises = [
        check_noise(noise, sample.y, "noise")
        for noise, sample in zip(state["noises"], samples, strict=True)
    ]
    centre, width, floor = (
        read_array(state, name, (columns.input_count,)) for name in ("centre", "width", "floor")
    )
    ensure_valid_field((width > 0).all(), "width")
    data = Data(samples, noises, InputMap(centre, width, floor, count_labels(columns)))
    emulators = state["emulators"]
    max_exact_samples = int(
        read_number(state, "exact_runs", _MIN_EXACT_SAMPLES, limits.KRIGING_MAX_LINKED_SAMPLES)
    )
    if state["basis"] is None:
        basis = None
        ensure_valid_field(len(emulators) == data.n_outputs, "emulators")
        check_emulators(samples, len(emulators))
    else:
        ensure_valid_field(0 < len(emulators) <= MAX_COMPONENTS, "emulators")
        basis = _deserialize_basis(state["basis"], len(samples), len(emulators), data.n_outputs)
    check_factors(
        samples, [[stage["members"] for stage in stages] for stages in emulators], max_exact_samples
    )
    with np.errstate(over="raise", invalid="raise"):  # `load` converts these to ValueError.
        pairs = zip(
            split_datasets_by_emulator(data.create_datasets(), basis), emulators, strict=True
        )
        return data, Outputs(
            [
                _deserialize_emulator(*pair, max_exact_samples, bool(state["calibrated"]))
                for pair in pairs
            ],
            basis,
        )


def _deserialize_basis(
    state: State, level_count: int, component_count: int, output_count: int
) -> Basis:
    return Basis(
        read_array(state, "centres", (level_count, output_count)),
        read_array(state, "scale", (output_count,), 1e-300),
        read_array(state, "directions", (component_count, output_count), -2, 2),
        read_array(state, "left_out", (level_count, output_count), 0),
    )


def _deserialize_emulator(
    levels: list[Dataset], state: list[State], max_exact_samples: int, is_calibrated: bool
) -> Emulator:
    emulator = Emulator([], [], [], is_calibrated)
    for index, (dataset, stage) in enumerate(zip(levels, state, strict=True)):
        outlier_indices = read_row_indices(stage["wild"], "wild", len(dataset.y))
        inliers, transform = (
            dataset.select_rows(dataset.get_sorted_indices(outlier_indices)),
            _deserialize_transform(stage, is_calibrated),
        )
        ensure_valid_field(transform.is_in_domain(inliers.y), "pole")
        ensure_valid_field(stage["source"] in (range(index) if index else [-1]), "source")
        ensure_valid_field(len(stage["members"]) <= MAX_MEMBERS, "members")
        members = [
            _deserialize_member(member_state, dataset, not index)
            for member_state in stage["members"]
        ]
        ensure_valid_field(abs(sum(member.weight for member in members) - 1) < 1e-9, "weight")
        below = emulator.stages[-1] if index else None
        level = Level(
            inliers.apply_transform(transform),
            below,
            stage["source"],
            read_number(stage, "offset"),
            max_exact_samples,
        )
        roughness = Roughness(read_number(stage, "roughness", 0), bool(stage["exact"]))
        emulator.transforms.append(transform)
        emulator.stages.append(Stage(level, members).copy_with_roughness(roughness))
        emulator.outlier_indices.append(outlier_indices)
    return emulator


def _deserialize_transform(state: State, is_calibrated: bool) -> Transform:
    ensure_valid_field(state["side"] in (-1, 0, 1), "side")
    scale = read_number(state, "spread", 5e-324, 1e6 if state["side"] else 1e103)
    centre, pole = read_number(state, "centre"), read_number(state, "pole")
    return Transform(centre, scale, state["side"], pole, is_calibrated)


def _deserialize_member(state: State, dataset: Dataset, is_first_level: bool) -> Member:
    active = tuple(index for index in dataset.inputs if index in state["active"])
    ensure_valid_field(len(active) == len(state["active"]) > 0, "active")
    link, kernel, form = state["link"], state["kernel"], state["form"]
    ensure_valid_field(link in (("none",) if is_first_level else LINKS), "link")
    ensure_valid_field(kernel in KERNELS, "kernel")
    ensure_valid_field(
        form in FORMS and (form != "anova" or len(active) <= MAX_ANOVA_INPUTS), "form"
    )
    structure = get_structure(
        active, link, kernel, form, bool(state["transferred"]), bool(state["varying_noise"])
    )
    theta = read_array(state, "theta", structure.prior.mean.shape)
    ensure_valid_field(
        ((structure.prior.lower <= theta) & (theta <= structure.prior.upper)).all(), "theta"
    )
    count = min(len(dataset.y), len(state["slope_weights"]))
    return Member(
        structure,
        theta,
        read_number(state, "weight", 1e-9, 1),
        read_number(state, "degrees_of_freedom", 0, len(theta)),
        Linearisation(
            read_array(state, "slope_features", (count, dataset.X.shape[1] + (not is_first_level))),
            read_array(state, "slope_weights", (count,)),
        ),
    )
