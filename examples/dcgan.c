/* Trains a DCGAN on Fashion-MNIST, in a hand-written loop, and writes a sheet of its samples.
 *
 *     build/examples/dcgan /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz samples.png [STEPS]
 */
#include "example.h"

#include <math.h>
#include <png.h>
#include <zlib.h>

enum { SIDE = 28, PIXELS = SIDE * SIDE, LATENT = 64, WIDTH = 32, BATCH = 64, COLUMNS = 16, MOST_IMAGES = 60000 };

static dia_module *make_generator(void) {
    dia_layer_config square = dia_config(DIA_LAYER_UNFLATTEN, 2), relu = dia_config(DIA_LAYER_RELU, 0);
    square.num_features = 2 * WIDTH;
    square.sizes[0] = square.sizes[1] = 7;
    dia_builder *b = dia_builder_new("Generator", 1);
    dia_symbol x = dia_builder_input(b, "z");
    x = dia_apply(b, NULL, square, dia_apply(b, "project", dia_linear_config(LATENT, 2 * WIDTH * 7 * 7), x));
    x = dia_apply(b, NULL, relu, dia_apply(b, "norm1", dia_batch_norm_config(2 * WIDTH), x));
    x = dia_apply(b, "up1", dia_conv_transpose2d_config(2 * WIDTH, WIDTH, 4, 2, 1), x);
    x = dia_apply(b, NULL, relu, dia_apply(b, "norm2", dia_batch_norm_config(WIDTH), x));
    x = dia_apply(b, "up2", dia_conv_transpose2d_config(WIDTH, 1, 4, 2, 1), x);
    dia_builder_output(b, "image", dia_apply(b, NULL, dia_config(DIA_LAYER_TANH, 0), x));
    return need(dia_builder_finish(b, &error));
}

static dia_module *make_critic(void) {
    dia_layer_config leaky = dia_config(DIA_LAYER_LEAKY_RELU, 0);
    leaky.negative_slope = 0.2;
    dia_builder *b = dia_builder_new("Critic", 2);
    dia_symbol x = dia_builder_input(b, "image");
    x = dia_apply(b, NULL, leaky, dia_apply(b, "down1", dia_conv2d_config(1, WIDTH, 4, 2, 1), x));
    x = dia_apply(b, "down2", dia_conv2d_config(WIDTH, 2 * WIDTH, 4, 2, 1), x);
    x = dia_apply(b, NULL, leaky, dia_apply(b, "norm", dia_batch_norm_config(2 * WIDTH), x));
    x = dia_apply(b, NULL, dia_config(DIA_LAYER_FLATTEN, 0), x);
    dia_builder_output(b, "logit", dia_apply(b, "score", dia_linear_config(2 * WIDTH * 7 * 7, 1), x));
    return need(dia_builder_finish(b, &error));
}

static dia_optimizer *make_adam(void) {
    dia_optimizer_options options;
    dia_optimizer_options_init(&options, sizeof options, DIA_OPTIMIZER_ADAM);
    options.learning_rate = 5e-4;
    options.beta1 = 0.5;
    return need(dia_optimizer_new(&options, &error));
}

/* Runs the critic there and back, with the loss for calling every image `label`. */
static dia_tape *judge(dia_module *critic, const dia_tensor *images, float label, unsigned gradients, double *loss) {
    float slopes[BATCH];
    dia_named_tensor gradient = {NULL, dia_tensor_dense(DIA_F32, 2, (int64_t[]){BATCH, 1}, slopes)};
    dia_tensor labels = {&label, DIA_F32, 2, {BATCH, 1}};
    dia_loss_options bce;
    dia_loss_options_init(&bce, sizeof bce, DIA_LOSS_BCE);
    dia_tape *tape = need(dia_module_forward(critic, images, 1, gradients, &error));
    check(dia_loss(&bce, dia_tape_output(tape, 0), &labels, loss, &gradient.tensor, NULL, &error));
    check(dia_tape_backward(tape, &gradient, 1, &error));
    return tape;
}

static dia_tensor draw_noise(void) {
    static float values[BATCH * LATENT];
    for (int i = 0; i < BATCH * LATENT; i++)
        values[i] = (float)(2 * drand48() - 1);
    return dia_tensor_dense(DIA_F32, 2, (int64_t[]){BATCH, LATENT}, values);
}

static dia_tensor draw_images(uint8_t (*images)[PIXELS], int count) {
    static float values[BATCH][PIXELS];
    for (int n = 0; n < BATCH; n++)
        for (int i = 0, chosen = (int)(drand48() * count); i < PIXELS; i++)
            values[n][i] = (float)images[chosen][i] / 127.5F - 1;
    return dia_tensor_dense(DIA_F32, 4, (int64_t[]){BATCH, 1, SIDE, SIDE}, values);
}

static int read_images(const char *path, uint8_t (*images)[PIXELS]) {
    uint8_t header[16];
    gzFile file = gzopen(path, "rb");
    bool fits = gzread(file, header, sizeof header) == sizeof header && header[11] == SIDE && header[15] == SIDE;
    int count = fits ? gzread(file, images, MOST_IMAGES * PIXELS) / PIXELS : 0;
    gzclose(file);
    snprintf(error.message, sizeof error.message, "%s is not an IDX file of %d x %d images", path, SIDE, SIDE);
    need(count ? images : NULL);
    return count;
}

static void write_sheet(dia_module *generator, const char *path) {
    static uint8_t sheet[BATCH / COLUMNS][SIDE][COLUMNS][SIDE];
    dia_tensor z = draw_noise(), *samples;
    dia_module_set_training(generator, false);
    check(dia_module_run(generator, &z, 1, &samples, 1, &error));
    for (int i = 0; i < BATCH * PIXELS; i++)
        sheet[i / PIXELS / COLUMNS][i / SIDE % SIDE][i / PIXELS % COLUMNS][i % SIDE] =
            (uint8_t)lrintf(127.5F * (((const float *)samples->data)[i] + 1));
    dia_tensor_free(samples);
    png_image png = {.version = PNG_IMAGE_VERSION, .width = COLUMNS * SIDE, .height = BATCH / COLUMNS * SIDE};
    bool is_written = png_image_write_to_file(&png, path, 0, sheet, 0, NULL);
    snprintf(error.message, sizeof error.message, "%s: %s", path, png.message);
    need(is_written ? sheet : NULL);
}

int main(int argc, char **argv) {
    if (argc != 3 && argc != 4) {
        fputs("usage: dcgan IMAGES.gz SAMPLES.png [STEPS]\n", stderr);
        return 2;
    }
    static uint8_t images[MOST_IMAGES][PIXELS];
    int steps = count_argument(argc, argv, 3, 3000), count = read_images(argv[1], images);
    dia_module *generator = make_generator(), *critic = make_critic();
    dia_optimizer *generator_adam = make_adam(), *critic_adam = make_adam();
    printf("%s\n%s\n", dia_module_display(generator), dia_module_display(critic));

    for (int step = 1; step <= steps; step++) {
        double real_loss, fake_loss, generator_loss;
        dia_tensor z = draw_noise(), real = draw_images(images, count);
        dia_tape *making = need(dia_module_forward(generator, &z, 1, DIA_GRADIENT_VARIABLES, &error));
        const dia_tensor *fake = dia_tape_output(making, 0);

        dia_tape_free(judge(critic, &real, 1, DIA_GRADIENT_VARIABLES, &real_loss));
        dia_tape_free(judge(critic, fake, 0, DIA_GRADIENT_VARIABLES, &fake_loss));
        check(dia_module_update(critic, critic_adam, &error));

        dia_tape *fooling = judge(critic, fake, 1, DIA_GRADIENT_INPUTS, &generator_loss);
        check(dia_tape_backward(making, &(dia_named_tensor){NULL, *dia_tape_input_gradient(fooling, 0)}, 1, &error));
        check(dia_module_update(generator, generator_adam, &error));
        dia_tape_free(fooling);
        dia_tape_free(making);
        if (step % 200 == 0 || step == steps)
            fprintf(stderr, "step %d: critic %.3f, generator %.3f\n", step, real_loss + fake_loss, generator_loss);
    }
    write_sheet(generator, argv[2]);
    dia_optimizer_free(generator_adam);
    dia_optimizer_free(critic_adam);
    dia_module_free(generator);
    dia_module_free(critic);
    return EXIT_SUCCESS;
}
