"""Which land to change, and where: predictors of land-use emissions, and prescriptors evolved against one."""

from evopolicy.studies.landuse.fitting import fit
from evopolicy.studies.landuse.run import prescribe
from evopolicy.studies.landuse.simulator import simulate

__all__ = ["fit", "prescribe", "simulate"]
