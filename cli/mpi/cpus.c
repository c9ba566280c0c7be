#include "mpi/cpus.h"

#include <diabolo/pool.h>
#include <math.h>
#include <sched.h>
#include <string.h>

/* The kernel cuts a thread's wish for all CPUs down to its cpuset. */
static int count_usable(const cpu_set_t *binding) {
    cpu_set_t all;
    memset(&all, 0xFF, sizeof all);
    sched_setaffinity(0, sizeof all, &all);
    int count = dia_available_threads();
    sched_setaffinity(0, sizeof *binding, binding);
    return count;
}

host_cpus survey_cpus(MPI_Comm communicator) {
    cpu_set_t binding;
    bool is_known = sched_getaffinity(0, sizeof binding, &binding) == 0;
    int users[CPU_SETSIZE];
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        users[cpu] = is_known && CPU_ISSET(cpu, &binding);
    MPI_Comm host;
    MPI_Comm_split_type(communicator, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Allreduce(MPI_IN_PLACE, users, CPU_SETSIZE, MPI_INT, MPI_SUM, host);
    MPI_Comm_free(&host);
    host_cpus found = {dia_available_threads()};
    if (!is_known)
        return found;
    double share = 0;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        found.bound += users[cpu] > 0;
        share += CPU_ISSET(cpu, &binding) ? 1.0 / users[cpu] : 0;
    }
    found.usable = count_usable(&binding);
    /* A quota may pay for fewer CPUs than the ranks are bound to. Sums of thirds fall just short of whole numbers. */
    share *= fmin(1, (double)found.usable / found.bound);
    found.own = (int)fmax(1, fmin(found.own, share + 1e-6));
    return found;
}
