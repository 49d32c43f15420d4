from evopolicy.commands.evolve import Evolution as Evolution  # STUB
