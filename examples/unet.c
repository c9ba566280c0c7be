/* Trains a U-Net to find a disc, and not a square, in a noisy picture that it draws itself.
 *
 *     build/examples/unet unet.onnx [STEPS]
 */
#include "example.h"

#include <math.h>

enum { SIDE = 32, PIXELS = SIDE * SIDE, BATCH = 8, WIDTH = 8 };

static dia_module *make_block(int64_t in, int64_t out, uint64_t seed) {
    dia_builder *b = dia_builder_new("Block", seed);
    dia_symbol x = dia_builder_input(b, "x");
    for (int i = 0; i < 2; i++) {
        x = dia_apply(b, NULL, dia_conv2d_config(i ? out : in, out, 3, 1, 1), x);
        x = dia_apply(b, NULL, dia_batch_norm_config(out), x);
        x = dia_apply(b, NULL, dia_config(DIA_LAYER_RELU, 0), x);
    }
    dia_builder_output(b, "y", x);
    return need(dia_builder_finish(b, &error));
}

static dia_symbol block(dia_builder *b, const char *name, int64_t in, int64_t out, dia_symbol x) {
    dia_module *module = make_block(in, out, (uint64_t)x);
    x = dia_builder_call(b, name, module, &x, 1);
    dia_module_free(module);
    return x;
}

static dia_module *make_unet(void) {
    dia_layer_config pool = dia_config(DIA_LAYER_MAX_POOL, 2);
    dia_builder *b = dia_builder_new("UNet", 0);
    dia_symbol fine = block(b, "encode1", 1, WIDTH, dia_builder_input(b, "picture"));
    dia_symbol coarse = block(b, "encode2", WIDTH, 2 * WIDTH, dia_apply(b, "pool1", pool, fine));
    dia_symbol x = block(b, "middle", 2 * WIDTH, 4 * WIDTH, dia_apply(b, "pool2", pool, coarse));
    x = dia_apply(b, "up2", dia_conv_transpose2d_config(4 * WIDTH, 2 * WIDTH, 2, 2, 0), x);
    x = block(b, "decode2", 4 * WIDTH, 2 * WIDTH, dia_join(b, DIA_LAYER_CONCAT, x, coarse));
    x = dia_apply(b, "up1", dia_conv_transpose2d_config(2 * WIDTH, WIDTH, 2, 2, 0), x);
    x = block(b, "decode1", 2 * WIDTH, WIDTH, dia_join(b, DIA_LAYER_CONCAT, x, fine));
    dia_builder_output(b, "logits", dia_apply(b, "head", dia_conv2d_config(WIDTH, 1, 1, 1, 0), x));
    return need(dia_builder_finish(b, &error));
}

static float pictures[BATCH * PIXELS], masks[BATCH * PIXELS];

static void draw_batch(void) {
    for (int n = 0; n < BATCH; n++) {
        double place[4], radius = 3 + 3 * drand48();
        for (int i = 0; i < 4; i++)
            place[i] = 4 + (SIDE - 8) * drand48();
        for (int y = 0, i = n * PIXELS; y < SIDE; y++)
            for (int x = 0; x < SIDE; x++, i++) {
                bool in_disc = hypot(x - place[0], y - place[1]) < radius;
                bool in_square = fmax(fabs(x - place[2]), fabs(y - place[3])) < radius;
                pictures[i] = (float)((in_disc || in_square) + drand48() - 0.5);
                masks[i] = in_disc;
            }
    }
}

/* Intersection over union, on new pictures. */
static double score(dia_module *unet, const dia_tensor *input) {
    int both = 0, either = 0;
    dia_module_set_training(unet, false);
    for (int round = 0; round < 16; round++) {
        dia_tensor *logits;
        draw_batch();
        check(dia_module_run(unet, input, 1, &logits, 1, &error));
        for (int i = 0; i < BATCH * PIXELS; i++) {
            both += ((const float *)logits->data)[i] > 0 && masks[i] > 0;
            either += ((const float *)logits->data)[i] > 0 || masks[i] > 0;
        }
        dia_tensor_free(logits);
    }
    return (double)both / either;
}

int main(int argc, char **argv) {
    if (argc != 2 && argc != 3) {
        fputs("usage: unet MODEL.onnx [STEPS]\n", stderr);
        return 2;
    }
    dia_optimizer_options adam;
    dia_optimizer_options_init(&adam, sizeof adam, DIA_OPTIMIZER_ADAM);
    adam.learning_rate = 0.01;
    adam.total_steps = count_argument(argc, argv, 2, 500);
    dia_loss_options dice;
    dia_loss_options_init(&dice, sizeof dice, DIA_LOSS_DICE);
    dia_trainer_options options;
    dia_trainer_options_init(&options, sizeof options);
    options.loss = &dice;

    dia_module *unet = make_unet();
    puts(dia_module_display(unet));
    dia_input_shape shape = {4, {BATCH, 1, SIDE, SIDE}, .free_axes = 1 << 0 | 1 << 2 | 1 << 3};
    dia_model *model = need(dia_model_from_module(unet, &shape, 1, NULL, &error));
    dia_optimizer *optimizer = need(dia_optimizer_new(&adam, &error));
    dia_trainer *trainer = need(dia_trainer_new(model, optimizer, &options, &error));
    dia_named_tensor input = {"picture", dia_tensor_dense(DIA_F32, 4, shape.shape, pictures)};
    dia_named_tensor target = {"logits", dia_tensor_dense(DIA_F32, 4, shape.shape, masks)};
    for (int step = 0; step < adam.total_steps; step++) {
        draw_batch();
        check(dia_trainer_step(trainer, &input, 1, &target, 1, NULL, &error));
    }
    printf("IoU on new pictures: %.3f\n", score(unet, &input.tensor));
    check(dia_model_save(model, argv[1], &error));

    dia_trainer_free(trainer);
    dia_optimizer_free(optimizer);
    dia_model_free(model);
    dia_module_free(unet);
    return EXIT_SUCCESS;
}
