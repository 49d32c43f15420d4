from evopolicy.studies.covid.run import CovidQuestion, CovidScratchpad

Question, Scratchpad = CovidQuestion, CovidScratchpad  # STUB
