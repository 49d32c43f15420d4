from evopolicy.runs.driver import earlier_results as earlier_results  # STUB
