"""Timestamped tables: conversion of rows to regular series, and of forecasts back to rows.

`times` holds a timestamp column, `calendars` maps timestamps to step indices, and
`frequency_inference` infers the calendar. `series` builds regular series from rows, and `frames`
does so for pandas and polars. `model` adds calendar periods and `effects` to a stream model.
"""
