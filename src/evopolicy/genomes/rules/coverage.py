from evopolicy.genomes.rules.genome import RulesGenome  # STUB
from evopolicy.genomes.rules.program import Coverage as Coverage  # STUB

Repaired = RulesGenome.with_repair  # STUB
