"""Plots accuracy against cost from the guide's table: `python docs/images/horizons.py`."""

from pathlib import Path

from matplotlib import pyplot

IMAGE_DIRECTORY = Path(__file__).parent
lines = (IMAGE_DIRECTORY.parent / "forecasts.md").read_text("utf-8").splitlines()


def read_table_row(label: str) -> list[str]:
    return (
        next(line for line in lines if line.startswith(f"| {label}")).strip("| ").split(" | ")[1:]
    )


figure, ax = pyplot.subplots(figsize=(6.5, 3.4), layout="constrained")
for name, cost, loss in zip(
    read_table_row("Task"), read_table_row("Milliseconds"), read_table_row("Over that"), strict=True
):
    if name != "ctrs, nothing set":
        point = float(cost), float(loss)
        ax.scatter(*point, color="#0072b2" if name == "ctrs" else "grey", s=60)
        ax.annotate(name, point, xytext=(8, 4), textcoords="offset points")
ax.set(
    xscale="log", xlim=(0.3, 600), ylim=(0.9, 2.25), title="Long forecasts: lower left is better"
)
ax.set(xlabel="milliseconds to learn a series and forecast it", ylabel="quantile loss over ctrs's")
figure.savefig(IMAGE_DIRECTORY / "horizons.png", dpi=100)
