"""Draw components.png from the first example of the guide on covariates."""

import re
from pathlib import Path

from matplotlib import pyplot

directory = Path(__file__).parent
guide = (directory.parent / "covariates.md").read_text("utf-8")
exec(re.findall(r"```python\n(.*?)```", guide, flags=re.S)[0])
pyplot.gcf().set_size_inches(8, 3.6)
pyplot.savefig(directory / "components.png", dpi=100)
