# The same training under torchrun: one task on each executor, which starts two workers.
name: training
stages:
  - name: train
    gang: true
    tasks: 2
    tasks_per_executor: 1
    vcores: 2
    artifacts: [code]
    run: torchrun --nproc-per-node "$GANGWAY_VCORES" code/train.py
