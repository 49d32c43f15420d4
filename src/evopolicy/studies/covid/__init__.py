"""Which interventions, where and when: a predictor of COVID-19 cases, and prescriptors evolved against it."""

from evopolicy.studies.covid.backtesting import backtest
from evopolicy.studies.covid.contest import predict, prescribe, score
from evopolicy.studies.covid.fitting import fit

__all__ = ["backtest", "fit", "predict", "prescribe", "score"]
