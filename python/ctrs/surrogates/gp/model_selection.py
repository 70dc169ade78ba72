"""Greedy search over kernel and link structures. Each round extends the best links so far."""

import numpy as np

from ctrs.surrogates.gp.initialization import SMALL_SAMPLE_COUNT
from ctrs.surrogates.gp.search import Search
from ctrs.surrogates.gp.structures import MAX_ANOVA_INPUTS, LinkName

# More complex structures are fitted only for links within this gap of the best score.
_MAX_SCORE_GAP = {"local_polynomial": 10.0, "linear": 30.0, "none": 8.0}
_MIN_SCREENING_INPUTS = 6
_MIN_SAMPLES_PER_LENGTH_SCALE = 15  # With fewer samples, tied length scales may predict better.


def fit_candidates(search: Search, links: tuple[LinkName, ...]) -> None:
    """Add the candidate structures for `links` to `search`."""
    if "linear" in links:
        _fit_transferred_structures(search)
    _inherit_inputs(search)
    _fit_plain_structures(search, links)
    _screen_inputs(search)
    if search.compute_score_gap("local_polynomial") < _MAX_SCORE_GAP["local_polynomial"]:
        search.fit_structure("local_polynomial", "gaussian", "bent")
    for link in ("linear", "none"):
        if search.compute_score_gap(link) <= _MAX_SCORE_GAP[link]:
            _fit_complex_processes(search, link)


def _fit_transferred_structures(search: Search) -> None:
    """Fit linear links whose discrepancy priors come from the source level's two best members."""
    below = search.level.source_stage
    assert below is not None
    for source in below.members[:2]:
        if set(source.structure.active) <= set(search.level.dataset.inputs):
            search.fit_structure("linear", source.structure.kernel, source.structure.form, source)


def _inherit_inputs(search: Search) -> None:
    """Deactivate the inputs that are inactive in the source level's best member."""
    if below := search.level.source_stage:
        unused = set(below.level.dataset.inputs) - set(below.members[0].structure.active)
        search.active = (
            tuple(index for index in search.active if index not in unused) or search.active
        )


def _screen_inputs(search: Search) -> None:
    """Refit the best simple link with all inputs, and with only the relevant inputs."""
    simple_links: tuple[LinkName, ...] = ("none", "linear")
    link, all_inputs = min(simple_links, key=search.compute_score_gap), search.level.dataset.inputs
    if search.compute_score_gap(link) == np.inf:
        return
    if search.active != all_inputs:
        inherited, search.active = search.active, all_inputs
        if search.fit_structure(link, "gaussian", "plain") is not search.rank_fits()[0]:
            search.active = inherited
    if len(all_inputs) >= _MIN_SCREENING_INPUTS:
        search.fit_reduced_inputs(link)


def _fit_plain_structures(search: Search, links: tuple[LinkName, ...]) -> None:
    for link in links:
        search.fit_structure(
            link, "matern52" if link == "local_polynomial" else "gaussian", "plain"
        )
    if "linear" in links:
        search.fit_structure("linear", "gaussian", "trend")


def _fit_complex_processes(search: Search, link: LinkName) -> None:
    """Fit warped and ANOVA forms, and Matérn 5/2 if the heavy-tailed kernel scores well."""
    is_large_sample = len(search.rows) >= SMALL_SAMPLE_COUNT
    heavy_tailed = search.fit_structure(link, "rational_quadratic", "warped")
    if link == "none" and (is_large_sample or len(search.active) == 1):
        search.fit_structure(link, "gaussian", "warped")
    if 1 < len(search.active) <= MAX_ANOVA_INPUTS:
        search.fit_structure(link, "near_gaussian" if is_large_sample else "gaussian", "anova")
    if len(search.active) > 1 and len(search.rows) < _MIN_SAMPLES_PER_LENGTH_SCALE * len(
        search.active
    ):
        search.fit_structure(link, "matern52", "tied")
    score_margin = heavy_tailed.score - max(
        fit.score for fit in search.fits if fit is not heavy_tailed
    )
    if link == "none" and score_margin > (5 if is_large_sample else -2):
        search.fit_structure(link, "matern52", "warped")
