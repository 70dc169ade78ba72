"""The file format for all models, specified in docs/formats.md.

A model implements the storage protocol with three methods. `_to_state()` returns a dict of JSON
values, numeric arrays, bytes and other models. The class method `_from_state(state)` validates it
and rebuilds the model. The class method `_upgrade(state, version)` migrates `state` from format
`version` to `version + 1`.
"""

import hashlib
import json
import math
import os
import struct
from importlib import import_module
from typing import Any

import numpy as np

from ctrs._core.files import write_atomically

FORMAT_VERSION = 3
MAX_FILE_BYTES = 2**38

_MAGIC = b"\x89CTRS\r\n\x1a"
_HEADER = struct.Struct("<8sIQQ")  # Magic number, version, JSON length, array data length.
_CHECKSUM_BYTES = 32
_DTYPES = {"f": "<f8", "i": "<i8", "u": "<i8", "b": "|b1"}

# Allowlist of the classes that a file may reference, with their modules.
_MODEL_MODULES = {
    "Cokriging": "ctrs.surrogates.gp",
    "ContextTree": "ctrs.streams",
    "Detector": "ctrs.streams",
    "Fleet": "ctrs.streams.fleet",
    "Forecaster": "ctrs.streams",
    "Kriging": "ctrs.surrogates.gp",
    "MultiFidelityWavelet": "ctrs.surrogates.wavelets",
    "MultivariateDetector": "ctrs.streams",
    "RLS": "ctrs.streams",
    "StreamState": "ctrs.streams.feeds",
    "Study": "ctrs.study",
    "WaveletRegressor": "ctrs.surrogates.wavelets",
}


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a ctrs model to `path` atomically: an error or a crash leaves an existing file intact.

    Parameters
    ----------
    model : object
        A stream model, detector, fleet, surrogate or study.
    path : str or path-like
        The file to write.

    Examples
    --------
    >>> import ctrs
    >>> ctrs.save(ctrs.RLS(order=3), "model.ctrs")
    """
    write_atomically(path, *_serialize_chunks(model))


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model written by `save`, without executing code. A corrupt file raises `ValueError`.

    Parameters
    ----------
    path : str or path-like
        A file written by this release or an earlier one.

    Returns
    -------
    object
        The model, with the state that it had when saved.

    Examples
    --------
    >>> import ctrs
    >>> ctrs.save(ctrs.RLS(order=3), "model.ctrs")
    >>> ctrs.load("model.ctrs")
    RLS(order=3, forgetting=1.0)
    """
    with open(os.fspath(path), "rb", buffering=0) as file:
        try:
            _check_header(file.read(_HEADER.size), os.fstat(file.fileno()).st_size)
            file.seek(0)
            return from_bytes(file.read())
        except ValueError as error:
            raise ValueError(f"cannot load {os.fspath(path)!r}: {error}") from None


def to_bytes(model: Any) -> bytes:
    """Serialize `model` to the bytes that `save` writes."""
    return b"".join(_serialize_chunks(model))


def _serialize_chunks(model: Any) -> list[bytes]:
    """Serialize `model` as a list of chunks, which avoids another copy of a large fleet."""
    if not _is_model(model):
        raise TypeError(
            f"model must be one of {', '.join(_MODEL_MODULES)}; got {type(model).__name__}"
        )
    data: list[bytes] = []
    data_length = 0

    def append_data(raw: bytes) -> list[int]:
        nonlocal data_length
        data.append(raw)
        data_length += len(raw)
        return [data_length - len(raw), data_length]

    def encode_value(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, bytes):
            return {"$bytes": append_data(value)}
        if isinstance(value, np.ndarray) and value.dtype.kind in _DTYPES:
            dtype = _DTYPES[value.dtype.kind]
            span = append_data(value.astype(dtype).tobytes())
            return {"$array": span, "dtype": dtype, "shape": value.shape}
        if _is_model(value):
            return {"$model": type(value).__name__, "state": value._to_state()}
        raise TypeError(f"model contains a {type(value).__name__}, which is not serializable")

    json_bytes = json.dumps(model, default=encode_value, separators=(",", ":")).encode()
    if _HEADER.size + len(json_bytes) + data_length + _CHECKSUM_BYTES > MAX_FILE_BYTES:
        raise ValueError(f"model is too large to save: the limit is {MAX_FILE_BYTES:,} bytes")
    chunks = [_HEADER.pack(_MAGIC, FORMAT_VERSION, len(json_bytes), data_length), json_bytes, *data]
    checksum = hashlib.sha256()
    for chunk in chunks:
        checksum.update(chunk)
    return [*chunks, checksum.digest()]


def from_bytes(content: bytes) -> Any:
    """Deserialize a model from the `content` of a saved file."""
    version, json_length = _check_header(content[: _HEADER.size], len(content))
    json_end = _HEADER.size + json_length
    body = memoryview(content)[:-_CHECKSUM_BYTES]
    if hashlib.sha256(body).digest() != content[-_CHECKSUM_BYTES:]:
        raise ValueError("file is corrupt: checksum mismatch")
    data = body[json_end:]
    bytes_read = 0

    def read_span(start: int, end: int) -> memoryview:
        nonlocal bytes_read
        # Bound the total: overlapping spans could make a small file exhaust memory.
        bytes_read += end - start
        if not 0 <= start <= end <= len(data) or bytes_read > len(data):
            raise ValueError(f"data span [{start}, {end}) is out of bounds or overlaps another")
        return data[start:end]

    def decode_entry(entry: dict[str, Any]) -> Any:
        if "$bytes" in entry:
            return bytes(read_span(*entry["$bytes"]))
        if "$array" in entry:
            if entry["dtype"] not in _DTYPES.values():
                raise ValueError(f"unknown array dtype {entry['dtype']!r}")
            values = np.frombuffer(read_span(*entry["$array"]), entry["dtype"])
            if math.prod(int(length) for length in entry["shape"]) != values.size:
                raise ValueError(f"array of size {values.size} has invalid shape {entry['shape']}")
            return values.reshape(entry["shape"]).copy()
        if "$model" in entry:
            return _restore_model(_import_model_class(entry["$model"]), entry["state"], version)
        return entry

    try:
        model = json.loads(bytes(body[_HEADER.size : json_end]), object_hook=decode_entry)
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError) as error:
        raise ValueError(f"file contains no valid model ({error!r})") from None
    if not _is_model(model):
        raise ValueError("file contains no model")
    return model


def _restore_model(model_class: Any, state: dict[str, Any], version: int) -> Any:
    for source_version in range(version, FORMAT_VERSION):
        state = model_class._upgrade(state, source_version)
    return model_class._from_state(state)


def _check_header(header: bytes, file_size: int) -> tuple[int, int]:
    """Validate `header` against `file_size`; return the format version and the JSON length."""
    if not header or not _MAGIC.startswith(header[: len(_MAGIC)]):
        raise ValueError("not a file written by ctrs.save")
    if len(header) < _HEADER.size:
        raise ValueError(f"file is truncated: the header has only {len(header)} bytes")
    _, version, json_length, data_length = _HEADER.unpack(header)
    if version < 1:
        raise ValueError(f"file is corrupt: invalid format version {version}")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"file has the newer format {version}, and this ctrs supports up to "
            f"{FORMAT_VERSION}: upgrade ctrs"
        )
    if file_size > MAX_FILE_BYTES:
        raise ValueError(f"file size exceeds the limit of {MAX_FILE_BYTES:,} bytes")
    expected_size = _HEADER.size + json_length + data_length + _CHECKSUM_BYTES
    if file_size != expected_size:
        problem = "truncated" if file_size < expected_size else "corrupt"
        raise ValueError(f"file is {problem}: expected {expected_size:,} bytes, got {file_size:,}")
    return version, json_length


def _import_model_class(name: str) -> Any:
    if name not in _MODEL_MODULES:
        raise ValueError(f"unknown model class {name!r}")
    return getattr(import_module(_MODEL_MODULES[name]), name)


def _is_model(value: Any) -> bool:
    name = type(value).__name__
    return name in _MODEL_MODULES and type(value) is _import_model_class(name)
