from evopolicy.experts.imitation.table_distiller import table_training_set as table_training_set  # STUB
from evopolicy.genomes.rules.coverage import Coverage
from evopolicy.genomes.rules.genome import RulesGenome
from evopolicy.judges.table import TableJudge
from evopolicy.policies.rule_columns import coverage_of


def coverage_on(genome: RulesGenome, judge: TableJudge) -> Coverage:  # STUB
    return coverage_of(genome.vocabulary, judge.contexts.values)
