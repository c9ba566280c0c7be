/* Runs an ONNX model on a picture of any size.
 *
 *     cc run_model.c $(pkg-config --cflags --libs diabolo) -o run_model
 *     ./run_model demo/upscaler.onnx > large.ppm
 *
 * The library has no codecs, so this program draws its own picture and writes the plainest format.
 */
#include <diabolo/diabolo.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { HEIGHT = 120, WIDTH = 160 };

static void draw_rings(uint8_t pixels[HEIGHT][WIDTH][3]) {
    for (int y = 0; y < HEIGHT; y++)
        for (int x = 0; x < WIDTH; x++)
            for (int c = 0; c < 3; c++)
                pixels[y][x][c] = (x * x + y * y) / (400 + 100 * c) % 2 ? 220 : 40;
}

static void write_netpbm(const dia_tensor *picture) {
    printf("P%d %" PRId64 " %" PRId64 " 255\n", picture->shape[2] == 1 ? 5 : 6, picture->shape[1], picture->shape[0]);
    fwrite(picture->data, 1, dia_tensor_bytes(picture), stdout);
}

static bool run(dia_model *model, const dia_tensor *picture, dia_error *error) {
    /* NULL options take the scale, mean and so on from the model's metadata. The result has the picture's depth. */
    dia_image_session *session = dia_image_session_new(model, NULL, error);
    const dia_tensor_info *input = dia_model_input(model, 0), *output = dia_model_output(model, 0);
    bool ok = session && dia_image_session_set_picture(session, input ? input->name : "", picture, error) == DIA_OK &&
              dia_image_session_request(session, output ? output->name : "", DIA_FORM_PICTURE, error) == DIA_OK &&
              dia_image_session_run(session, error) == DIA_OK;
    if (ok)
        write_netpbm(&dia_image_session_result(session, 0)->tensor);
    dia_image_session_free(session);
    return ok;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: run_model MODEL.onnx > result.ppm\n", stderr);
        return 2;
    }
    static uint8_t pixels[HEIGHT][WIDTH][3];
    draw_rings(pixels);
    dia_tensor picture = dia_tensor_dense(DIA_U8, 3, (int64_t[]){HEIGHT, WIDTH, 3}, pixels);

    dia_error error;
    dia_model *model = dia_model_load(argv[1], NULL, &error);
    bool ok = model && run(model, &picture, &error);
    if (!ok)
        fprintf(stderr, "%s\n", error.message);
    dia_model_free(model);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
