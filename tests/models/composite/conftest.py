import pytest

from bayesdm.models.composite import together


@pytest.fixture(params=["marginal", "gibbs"])
def either_sampler(request, monkeypatch):
    """Plain regressions may take both, so each is tested with the other out of reach."""
    if request.param == "gibbs":
        monkeypatch.setattr(together, "sample_marginal", lambda *given: None)
    else:
        monkeypatch.delattr(together, "run_chains")
