# The study's 22 methods on all three tasks.
preset: quick
methods: [all]
seeds: 3
