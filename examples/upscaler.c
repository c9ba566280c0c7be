/* Trains a network that doubles pictures, with the library's data set and loop, and saves it as ONNX.
 * demo/train.sh makes the bundled model with it.
 *
 *     build/examples/upscaler upscaler.onnx EPOCHS SMALL.png LARGE.png...
 */
#include "example.h"

#include <png.h>

enum { WIDTH = 32, BLOCKS = 3, CROP = 32, BATCH = 8 };

/* The network learns only what bicubic interpolation misses, so its last layer starts at zero. */
static dia_module *make_upscaler(void) {
    dia_layer_config relu = dia_config(DIA_LAYER_RELU, 0), bicubic = dia_config(DIA_LAYER_UPSAMPLE, 2);
    dia_layer_config conv = dia_conv2d_config(WIDTH, WIDTH, 3, 1, 1),
                     up = dia_conv_transpose2d_config(WIDTH, 3, 4, 2, 1);
    bicubic.mode = DIA_UPSAMPLE_CUBIC;
    conv.bias = false;
    up.initializer.kind = DIA_INIT_ZEROS;

    dia_builder *b = dia_builder_new("Upscaler", 1);
    dia_symbol picture = dia_builder_input(b, "picture");
    dia_symbol x = dia_apply(b, "head", dia_conv2d_config(3, WIDTH, 3, 1, 1), picture);
    for (int i = 0; i < BLOCKS; i++) {
        dia_symbol change = dia_apply(b, NULL, dia_batch_norm_config(WIDTH), dia_apply(b, NULL, conv, x));
        x = dia_join(b, DIA_LAYER_ADD, x, dia_apply(b, NULL, conv, dia_apply(b, NULL, relu, change)));
    }
    dia_symbol smooth = dia_apply(b, "bicubic", bicubic, picture);
    dia_builder_output(b, "doubled", dia_join(b, DIA_LAYER_ADD, dia_apply(b, "up", up, x), smooth));
    return need(dia_builder_finish(b, &error));
}

/* The paths of small and of large pictures take turns. */
static dia_tensor *read_picture(void *paths, int64_t index, dia_error *failure) {
    const char *path = ((char **)paths)[2 * index];
    png_image png = {.version = PNG_IMAGE_VERSION};
    dia_tensor *picture = NULL;
    if (png_image_begin_read_from_file(&png, path))
        picture = dia_tensor_new(DIA_U8, 3, (int64_t[]){png.height, png.width, 3}, failure);
    png.format = PNG_FORMAT_RGB;
    if (picture && png_image_finish_read(&png, NULL, picture->data, 0, NULL))
        return picture;
    failure->code = DIA_ERROR_IO;
    snprintf(failure->message, sizeof failure->message, "%s: %s", path, *png.message ? png.message : "it is too large");
    png_image_free(&png);
    dia_tensor_free(picture);
    return NULL;
}

/* Each sample is a random crop of a small picture, and the same part of the large one. */
static dia_dataset *make_dataset(dia_model *model, char **paths, int count) {
    dia_dataset_options options;
    dia_dataset_options_init(&options, sizeof options);
    options.crop[0] = options.crop[1] = CROP;
    options.flip[0] = options.flip[1] = true;
    options.cache_bytes = 256 << 20;
    dia_source pictures, originals;
    dia_source_init(&pictures, sizeof pictures, DIA_SOURCE_PICTURE);
    pictures.read = read_picture;
    pictures.user = paths;
    originals = pictures;
    originals.user = paths + 1;
    dia_dataset *dataset = need(dia_dataset_new(model, count, &options, &error));
    check(dia_dataset_add_input(dataset, NULL, &pictures, &error));
    check(dia_dataset_add_target(dataset, NULL, &originals, &error));
    check(dia_dataset_prepare(dataset, NULL, NULL, &error));
    return dataset;
}

static bool report(void *user, const dia_loop_report *progress) {
    (void)user;
    if (progress->ends_epoch)
        fprintf(stderr, "epoch %d: mean error %.6f\n", (int)progress->epoch, progress->loss);
    return true;
}

int main(int argc, char **argv) {
    if (argc < 5 || argc % 2 == 0) {
        fputs("usage: upscaler MODEL.onnx EPOCHS SMALL.png LARGE.png...\n", stderr);
        return 2;
    }
    dia_loop_options loop;
    dia_loop_options_init(&loop, sizeof loop);
    int epochs = count_argument(argc, argv, 2, 1), pairs = (argc - 3) / 2, steps = (pairs + BATCH - 1) / BATCH;
    loop.epochs = epochs;
    loop.batch_size = BATCH;
    loop.on_report = report;
    dia_optimizer_options adam;
    dia_optimizer_options_init(&adam, sizeof adam, DIA_OPTIMIZER_ADAM);
    adam.warmup_steps = steps / 5;
    adam.total_steps = (int64_t)epochs * steps;
    /* With squared errors, sharp edges would outweigh all that is smooth. */
    dia_loss_options l1;
    dia_loss_options_init(&l1, sizeof l1, DIA_LOSS_L1);

    dia_module *network = make_upscaler();
    puts(dia_module_display(network));
    dia_input_shape any_picture = {4, {1, 3, CROP, CROP}, .free_axes = 1 << 0 | 1 << 2 | 1 << 3};
    dia_model *model = need(dia_model_from_module(network, &any_picture, 1, NULL, &error));
    dia_dataset *dataset = make_dataset(model, argv + 3, pairs);
    dia_optimizer *optimizer = need(dia_optimizer_new(&adam, &error));
    dia_trainer *trainer = need(dia_trainer_new(model, optimizer, NULL, &error));
    check(dia_trainer_set_loss(trainer, &l1, &error));
    check(dia_trainer_run_epochs(trainer, dataset, &loop, &error));
    check(dia_model_save(model, argv[1], &error));

    dia_trainer_free(trainer);
    dia_optimizer_free(optimizer);
    dia_dataset_free(dataset);
    dia_model_free(model);
    dia_module_free(network);
    return EXIT_SUCCESS;
}
