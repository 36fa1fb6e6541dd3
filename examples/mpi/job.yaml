# An MPI program across two executors, with no mpirun and no ssh. Each needs MPICH's libraries.
#
#     mpicc examples/mpi/allreduce.c -o examples/mpi/allreduce
#     gangway run examples/mpi/job.yaml
name: mpi
stages:
  - name: allreduce
    gang: true
    tasks: 4
    tasks_per_executor: 2
    artifacts: [allreduce]
    run: [./allreduce]
