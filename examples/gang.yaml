# Two tasks that start together or not at all, with the variables that torch.distributed reads.
name: ranks
stages:
  - name: train
    gang: true
    tasks: 2
    run: echo "rank $RANK of $WORLD_SIZE meets the others at $MASTER_ADDR:$MASTER_PORT"
  - name: report
    after: train
    run: [echo, all ranks have finished]
