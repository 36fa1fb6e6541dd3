# PyTorch DDP on two executors that share no disk. Each needs a `python` with PyTorch.
# For GPUs, add `resources: {gpu: 1}`.
name: training
stages:
  - name: train
    gang: true
    tasks: 4
    tasks_per_executor: 2
    artifacts: [code]
    run: [python, code/train.py]
