"""Where each training series of a fit with AR(1) errors left off."""

from dataclasses import dataclass

import numpy as np

from bayesdm.formula.design import Design
from bayesdm.formula.rows import Rows
from bayesdm.posterior.autoregression import Clock, series_of
from bayesdm.posterior.fit import Fit

STEP_COLUMN = "step of time"
_EVERY_TERM = {"include_group": True, "include_field": True, "include_bias": True}


@dataclass(frozen=True)
class LastErrors:
    step: np.ndarray  # (series,)
    error: np.ndarray  # (series, draw)
    rho: np.ndarray  # (draw,)
    sigma: np.ndarray
    is_grouped: bool

    @classmethod
    def of(cls, batches: list[Fit]) -> "LastErrors":
        batches = [batch.with_options(**_EVERY_TERM) for batch in batches]
        fit = batches[0]
        times = fit.idata["training"]["time"].to_numpy()
        steps, groups = Clock(times).steps(times), series_of(fit.design, fit.rows)
        series = np.zeros(len(times), int) if groups is None else groups
        last = np.lexsort((steps, series))[np.cumsum(np.bincount(series)) - 1]
        fitted = np.hstack([batch.linear_predictor(fit.rows[last]) for batch in batches])
        rho, sigma = (
            np.concatenate([batch.parameter(name) for batch in batches])
            for name in ("rho", "sigma")
        )
        return cls(steps[last], fit.y[last, None] - fitted, rho, sigma, groups is not None)

    def carried(self, design: Design, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """(row, draw): the share of the last error that remains, and that remainder.

        Nothing remains for a row of no known series, or for one that is not after its series' end.
        """
        series = series_of(design, rows)
        if series is None:
            series = np.full(len(rows), -1 if self.is_grouped else 0)
        known = series.clip(0)
        lead = (rows.extra[STEP_COLUMN] - self.step[known]).astype(int)[:, None]
        share = ((series >= 0)[:, None] & (lead > 0)) * self.rho ** lead.clip(1)
        return share, share * self.error[known]

    def variances(self, sd: np.ndarray) -> dict[str, np.ndarray]:
        """Of errors with this sd (row, draw): what is new at the last step, and what built up."""
        innovation = self.sigma * np.sqrt(1 - self.rho**2)
        # At a lead of one step both are computed alike, so their difference is exactly 0.
        built_up = (np.square(sd) - innovation**2).mean(axis=1)
        return {"temporal_var": built_up, "residual_var": np.full(len(sd), np.mean(innovation**2))}
