/* A program with a communicator of its own: all ranks but the first share the values 0, 2, 4 and 6 as [0], [2, 4, 6]
 * and []. Each prints the statistics that the model, one BatchNorm, then has. */

#include <diabolo/diabolo.h>
#include <diabolo/mpi.h>

#include <stdio.h>
#include <stdlib.h>

static bool read_scalar(dia_model *model, const char *name, float *value, dia_error *error) {
    dia_tensor to = dia_tensor_dense(DIA_F32, 1, (int64_t[]){1}, value);
    return dia_model_read_variable(model, name, &to, error) == DIA_OK;
}

static bool measure(const char *path, dia_ranks *ranks, dia_error *error) {
    static float values[] = {0, 2, 4, 6};
    static const int64_t STARTS[] = {0, 1, 4, 4};
    const int64_t *start = &STARTS[dia_ranks_index(ranks) % 3];
    dia_named_tensor x = {"x", dia_tensor_dense(DIA_F32, 2, (int64_t[]){start[1] - *start, 1}, values + *start)};
    dia_trainer_options options;
    dia_trainer_options_init(&options, sizeof options);
    options.ranks = ranks;
    dia_model *model = dia_model_load(path, NULL, error);
    dia_trainer *trainer = model ? dia_trainer_new(model, NULL, &options, error) : NULL;
    float mean = 0, variance = 0;
    bool ok = dia_ranks_agree(ranks, trainer ? DIA_OK : error->code, error) == DIA_OK &&
              dia_trainer_observe(trainer, &x, 1, error) == DIA_OK &&
              dia_trainer_recalibrate(trainer, error) == DIA_OK && read_scalar(model, "mean", &mean, error) &&
              read_scalar(model, "var", &variance, error);
    if (ok)
        printf("rank %d of %d: mean %.9g, variance %.9g\n", dia_ranks_index(ranks), dia_ranks_count(ranks), mean,
               variance);
    dia_trainer_free(trainer);
    dia_model_free(model);
    return ok;
}

int main(int argc, char **argv) {
    dia_error error;
    if (argc != 2 || dia_ranks_from_mpi(MPI_COMM_WORLD, &error))
        return EXIT_FAILURE;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &(int){0});
    int index;
    MPI_Comm own;
    MPI_Comm_rank(MPI_COMM_WORLD, &index);
    MPI_Comm_split(MPI_COMM_WORLD, index ? 0 : MPI_UNDEFINED, 0, &own);
    dia_ranks *ranks = dia_ranks_from_mpi(own, &error);
    if (index)
        MPI_Comm_free(&own);
    if (!ranks || !measure(argv[1], ranks, &error))
        printf("%s\n", error.message);
    dia_ranks_free(ranks);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
