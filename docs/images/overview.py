"""Plots the README's figure: `python docs/images/overview.py`."""

import re
from pathlib import Path

from matplotlib import pyplot

import ctrs

IMAGE_DIRECTORY = Path(__file__).parent
readme = (IMAGE_DIRECTORY.parents[1] / "README.md").read_text("utf-8")
namespace: dict = {}
exec("".join(re.findall(r"```python\n(.*?)```", readme, flags=re.S)), namespace)

figure, (left, right) = pyplot.subplots(1, 2, figsize=(11, 3.3), layout="constrained")
ctrs.plot.forecast(namespace["forecast"], namespace["sales"][-63:], ax=left)
left.set(title="The next four weeks")
ctrs.plot.study_progress(namespace["study"], ax=right)
right.set(title="The lightest panel that holds")
figure.savefig(IMAGE_DIRECTORY / "overview.png", dpi=100)
