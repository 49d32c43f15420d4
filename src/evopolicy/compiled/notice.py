from evopolicy.compiled.kernel import compiling_announced as compiling_announced  # STUB
