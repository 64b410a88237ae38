# Does ResNet-50 beat AlexNet?
preset: quick
methods: [sgd]
archs: [alexnet, resnet50]
tasks: [multiclass]
seeds: 1
