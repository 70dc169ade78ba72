"""One online model per series, all updated in one native call."""

import copy
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, cast

import numpy as np

from ctrs._native import Detection, StreamModel, _ModelCollection
from ctrs.streams import arrays, containers
from ctrs.streams.arrays import Array, Names
from ctrs.streams.indexes import align_inputs
from ctrs.streams.results import Forecast


class Fleet[Model: StreamModel]:
    """One model per series. Results are bit-identical to those of separate models.

    Input and output arrays order the series as in `ids`. A dict or a pandas object is matched by
    id. A call that raises or is interrupted leaves the fleet unchanged.

    Parameters
    ----------
    model : stream model or Detector, or a list or dict of them
        The template that is copied for each series. A list or dict, such as the `models` of
        `run_many`, has one model per series, all of the same class.
    series : int or iterable, optional
        The number of series, whose ids are then 0, 1, ..., or their ids: strings, integers, or
        tuples of those. By default the fleet is empty.
    n_jobs : int, optional
        The maximum thread count per call; by default one per core. Small calls use one.

    Attributes
    ----------
    ids : list
        The ids of the series, in insertion order.
    nbytes : int
        The memory usage of the models, in bytes.

    Examples
    --------
    >>> import ctrs
    >>> fleet = ctrs.Fleet(ctrs.Forecaster(), ["fan", "pump"])
    >>> fleet.update([7.0, 2.0])
    >>> fleet.update({"pump": 2.0})
    >>> fleet.predict().tolist(), fleet.forecast(24).mean.shape, fleet["pump"].steps
    ([7.0, 2.0], (2, 24), 2)
    """

    def __init__(
        self,
        model: Model | Sequence[Model] | Mapping[Any, Model],
        series: int | Iterable[Any] | None = None,
        *,
        n_jobs: int | None = None,
    ) -> None:
        if n_jobs not in (None, -1) and not (_is_integer(n_jobs) and 0 < (n_jobs or 0) < 2**31):
            raise ValueError(f"n_jobs must be a thread count, or None for all; got {n_jobs!r}")
        self._max_threads = max(int(n_jobs or 0), 0)
        # Serial numbers are permanent and increasing, so binary search finds a series' index.
        self._serial_numbers: dict[Any, int] = {}
        self._sorted_serial_numbers: list[int] = []
        if isinstance(model, StreamModel):
            self._initialize_models(copy.copy(model))
            self._add_template_copies(() if series is None else series)
            self._has_template = True
            return
        if not isinstance(model, Mapping | list | tuple) or not model:
            raise TypeError(f"model must be a stream model, or a list or dict; got {model!r:.60}")
        if series is None:
            series = model if isinstance(model, Mapping) else len(model)
        ids = self._validate_new_ids(series)
        models = containers.match_to_series(
            model, ids if isinstance(model, Mapping) else range(len(ids)), "model"
        )
        self._initialize_models(copy.copy(_require_stream_model(models[0] if models else None)))
        self._has_template = False
        for id, series_model in zip(ids, models, strict=True):
            self[id] = series_model

    def _initialize_models(self, template: StreamModel) -> None:
        self._template, self._models = template, _ModelCollection(template)
        self._input_names: Names = (
            None if template.input_names is None else list(template.input_names)
        )

    # Series

    @property
    def ids(self) -> list[Any]:
        return list(self._serial_numbers)

    @property
    def nbytes(self) -> int:
        return self._models.compute_nbytes()

    def __len__(self) -> int:
        return len(self._serial_numbers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.ids)

    def __contains__(self, id: object) -> bool:
        return id in self._serial_numbers

    def __getitem__(self, id: Any) -> Model:
        """Return a copy of the model of series `id`. Assign to `fleet[id]` to replace it."""
        return cast(Model, self._models.get_model(self._find_index(id), self._input_names))

    def __setitem__(self, id: Any, model: Model) -> None:
        names = _require_stream_model(model).input_names
        if names is not None and self._input_names not in (None, list(names)):
            raise ValueError(
                f"model has the inputs {list(names)}, and the fleet has {self._input_names}"
            )
        new_ids = [] if id in self else self._validate_new_ids([id])
        self._models.set_model(len(self) if new_ids else self._find_index(id), model)
        self._register_ids(new_ids)
        self._input_names = self._input_names if names is None else list(names)

    def __delitem__(self, id: Any) -> None:
        index = self._find_index(id)
        self._models.remove(index)
        del self._sorted_serial_numbers[index], self._serial_numbers[id]

    def add(self, id: Any, model: Model | None = None) -> None:
        """Append a series.

        Parameters
        ----------
        id : str, int or tuple
            A new id.
        model : stream model, optional
            Its initial model; by default a copy of the fleet's template.
        """
        if model is not None:
            self[self._validate_new_ids([id])[0]] = model
        elif self._has_template:
            self._add_template_copies([id])
        else:
            raise TypeError("pass a model: a fleet built from a list or dict has no template")

    def remove(self, id: Any) -> None:
        """Remove a series. The indices of later series decrease by one.

        Parameters
        ----------
        id : str, int or tuple
        """
        del self[id]

    def _find_index(self, id: Any) -> int:
        if id not in self._serial_numbers:
            raise KeyError(f"the fleet has no series {id!r}")
        return bisect_left(self._sorted_serial_numbers, self._serial_numbers[id])

    def _validate_new_ids(self, series: Any) -> Sequence[Any]:
        if _is_integer(series):
            if not 0 <= series < 2**40:
                raise ValueError(f"series must be a non-negative count, or ids; got {series}")
            return range(series)
        if isinstance(series, str | bytes) or not np.iterable(series):
            raise TypeError(f"series must be a count, or a list of ids; got {series!r}")
        ids = [_normalize_id(id) for id in series]
        for id, count in Counter(ids).items():
            if count > 1 or id in self:
                raise ValueError(f"two series have the id {id!r}")
        return ids

    def _add_template_copies(self, series: Any) -> None:
        ids = self._validate_new_ids(series)
        self._models.append_template_copies(len(ids))
        self._register_ids(ids)

    def _register_ids(self, ids: Sequence[Any]) -> None:
        first_serial_number = (
            self._sorted_serial_numbers[-1] + 1 if self._sorted_serial_numbers else 0
        )
        serial_numbers = range(first_serial_number, first_serial_number + len(ids))
        self._serial_numbers.update(zip(ids, serial_numbers, strict=True))
        self._sorted_serial_numbers.extend(serial_numbers)

    # Updating and predicting

    def update(self, values: Any, X: Any = None) -> Detection | None:
        """Update every model with the next value of its series.

        Parameters
        ----------
        values : array of shape (series,), dict or pandas Series
            NaN, or no entry, where a series has no value.
        X : array of shape (series, inputs), dict or DataFrame, optional
            The covariates of this step.

        Returns
        -------
        Detection or None
            For detectors, arrays of shape (series,).
        """
        if hasattr(values, "keys"):
            values = self._order_by_id(values, "values", np.nan)
        inputs, names = self._convert_step_inputs(X)
        values = arrays.to_float_array(values, "values", 1, "one-dimensional")
        detection = self._models.update(values, inputs, self._get_call_context())
        self._input_names = self._input_names or names
        return detection

    def run(self, series: Any, X: Any = None) -> Any:
        """Update each model with a batch of values, such as its history.

        Parameters
        ----------
        series : list, 2-D array, dict or DataFrame
            As for `run_many`. A series that a dict or DataFrame omits is not updated.
        X : list, 3-D array or dict, optional
            Covariates, with an entry of shape (length, inputs) for each series.

        Returns
        -------
        The result of each model's `run`, with the same layout as `series`.
        """
        labels, values = containers.unpack_series(series)
        inputs, names = None, self._input_names
        if X is not None:
            is_keyed_by_id = isinstance(X, Mapping) and isinstance(labels, range)
            inputs = containers.match_to_series(X, self.ids if is_keyed_by_id else labels, "X")
            for index, table in enumerate(inputs[: len(values)]):
                inputs[index], entry_names = arrays.convert_input_table(
                    align_inputs(table, values[index]), names
                )
                names = names or entry_names
        if not isinstance(labels, range):
            values = self._order_by_id(
                dict(zip(labels, values, strict=True)), "series", np.empty(0)
            )
            inputs = inputs and self._order_by_id(dict(zip(labels, inputs, strict=True)), "X", None)
        outputs, lengths = self._models.run(values, inputs, self._get_call_context())
        self._input_names = names
        return containers.pack_outputs(outputs, self.ids, lengths, series)

    def predict(self, X: Any = None) -> Array:
        """Predict the next value of every series, without updating the models.

        Parameters
        ----------
        X : array of shape (series, inputs), dict or DataFrame, optional

        Returns
        -------
        array of shape (series,)
        """
        return self._models.predict(self._convert_step_inputs(X)[0], self._get_call_context())

    def forecast(self, horizon: int, X: Any = None, level: float = 0.9) -> Forecast:
        """Forecast `horizon` steps of every series with prediction intervals, without updating.

        Parameters
        ----------
        horizon : int
        X : array of shape (series, horizon, inputs) or dict, optional
        level : float, default 0.9
            The nominal coverage of the prediction intervals.

        Returns
        -------
        Forecast
            Of arrays of shape (series, horizon).
        """
        flat_result = self._models.forecast(
            horizon, self._convert_future_inputs(X, horizon), level, self._get_call_context()
        )
        return Forecast(
            *np.ascontiguousarray(flat_result.reshape(len(self), 3, horizon).swapaxes(0, 1))
        )

    def quantiles(self, horizon: int, q: Any = (0.1, 0.5, 0.9), X: Any = None) -> Array:
        """Forecast quantiles for `horizon` steps of every series, without updating the models.

        Parameters
        ----------
        horizon : int
        q : sequence of float, default (0.1, 0.5, 0.9)
        X : array of shape (series, horizon, inputs) or dict, optional

        Returns
        -------
        array of shape (series, horizon, len(q))
        """
        flat_result = self._models.quantiles(
            horizon, q, self._convert_future_inputs(X, horizon), self._get_call_context()
        )
        return flat_result.reshape(len(self), horizon, np.size(q))

    def _get_call_context(self) -> tuple[Iterable[Any], int]:
        return self._serial_numbers, self._max_threads

    def _order_by_id(self, keyed_values: Any, argument_name: str, default: Any) -> list[Any]:
        entries = keyed_values if isinstance(keyed_values, dict) else dict(keyed_values.items())
        if len(entries) < len(keyed_values):
            raise ValueError(f"{argument_name} has two entries for one series")
        if not entries.keys() <= self._serial_numbers.keys():
            id = next(id for id in entries if id not in self)
            raise ValueError(f"{argument_name} has the unknown series {id!r}: call add first")
        return [entries.get(id, default) for id in self._serial_numbers]

    def _convert_step_inputs(self, X: Any) -> tuple[Array | None, Names]:
        """Return one step's covariates for all series, and their names. Omitted rows are NaN."""
        if X is None:
            return None, None
        if isinstance(X, Mapping):
            rows, names = {}, self._input_names
            for id, x in X.items():
                rows[id], entry_names = arrays.convert_input_row(x, names)
                names = names or entry_names
            missing_row = np.full(max(map(len, rows.values()), default=0), np.nan)
            return arrays.to_float_array(self._order_by_id(rows, "X", missing_row), "X"), names
        if hasattr(X, "iloc"):
            self._order_by_id(X.iloc[:, 0] if X.ndim == 2 else X, "X", None)
            X = X.reindex(self.ids)
        table, names = arrays.convert_input_table(X, self._input_names)
        if len(table) != len(self):
            raise ValueError(f"X has {len(table):,} rows for {len(self):,} series")
        return table, names

    def _convert_future_inputs(self, X: Any, horizon: int) -> Array | None:
        if X is None:
            return None
        entries = containers.match_to_series(
            X, self.ids if isinstance(X, Mapping) else range(len(self)), "X"
        )
        tables = [arrays.convert_input_table(entry, self._input_names)[0] for entry in entries]
        for id, table in zip(self, tables, strict=True):
            if len(table) != horizon:
                raise ValueError(f"X[{id!r}] must have {horizon} rows, but has {len(table)}")
        return arrays.to_float_array(tables, "X")

    # Serialization

    def __repr__(self) -> str:
        return f"<Fleet of {len(self):,} series, each a {type(self._template).__name__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._from_state, (self._to_state(),)

    def _to_state(self) -> dict[str, Any]:
        return {
            "template": self._template,
            "has_template": self._has_template,
            "n_jobs": self._max_threads or None,
            "input_names": self._input_names,
            "ids": self.ids,
            "learnt": self._models.to_bytes(self._get_call_context()),
        }

    @classmethod
    def _upgrade(cls, state: dict[str, Any], _version: int) -> dict[str, Any]:
        # Each model's payload has its own format version, and deserialization migrates it.
        return state

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        fleet = cls(cast(Model, _require_stream_model(state["template"])), n_jobs=state["n_jobs"])
        ids, names = (
            fleet._validate_new_ids(map(_decode_json_id, state["ids"])),
            state["input_names"],
        )
        if len(ids) != len(state["learnt"]):
            raise ValueError("saved fleet is corrupt: the id count and the model count differ")
        if names is not None and not (type(names) is list and all(type(n) is str for n in names)):
            raise ValueError("saved fleet is corrupt: input_names must be a list of strings")
        fleet._models.extend_from_bytes(state["learnt"], (ids, fleet._max_threads))
        fleet._register_ids(ids)
        fleet._input_names, fleet._has_template = names, bool(state["has_template"])
        return fleet


def _is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _require_stream_model(model: Any) -> StreamModel:
    if not isinstance(model, StreamModel):
        raise TypeError(f"model must be a stream model or a Detector; got {type(model).__name__}")
    return model


def _normalize_id(id: Any) -> Any:
    """Convert `id` to the built-in types that a saved file preserves."""
    if isinstance(id, str):
        return str.__str__(id)  # Also converts `np.str_` and string enums to `str`.
    if _is_integer(id):
        return int(id)
    if isinstance(id, tuple):
        return tuple(map(_normalize_id, id))
    raise TypeError(f"an id must be a string, an integer or a tuple of those; got {id!r}")


def _decode_json_id(id: Any) -> Any:
    return tuple(map(_decode_json_id, id)) if isinstance(id, list) else id
