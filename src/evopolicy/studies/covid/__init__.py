"""Which interventions, where and when: a predictor of COVID-19 cases, and prescriptors evolved against it."""

from evopolicy.studies.covid.backtesting import backtest
from evopolicy.studies.covid.fitting import fit
from evopolicy.studies.covid.planning import predict, prescribe
from evopolicy.studies.covid.scoring import score

__all__ = ["backtest", "fit", "predict", "prescribe", "score"]
