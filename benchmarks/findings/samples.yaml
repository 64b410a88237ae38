# Do 100 samples beat 20?
preset: quick
methods: [psgld]
tasks: [multiclass]
seeds: 1
settings:
  psgld: {samples: [20, 100]}
