from evopolicy.tables.problem import problem_template as problem_template  # STUB
