from evopolicy.experts.imitation.consequents import rounded as rounded  # STUB
