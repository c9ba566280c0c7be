/* A program as MSVC would build it against the zip, in C or in C++. It has no C library, which cannot be had here. */
#include <diabolo/diabolo.h>

#ifdef __cplusplus
extern "C" {
#endif
int _fltused;
int start(void);
#ifdef __cplusplus
}
#endif

static float pixels[3][4][6];
static const int64_t shape[] = {1, 3, 4, 6};
static dia_error error;

/* Its exit status is the number of rows that the upscaler makes of 4. */
int start(void) {
    dia_tensor x = dia_tensor_dense(DIA_F32, 4, shape, pixels);
    dia_model *model = dia_model_load("\xE7\x8C\xAB.onnx", NULL, &error);
    dia_session *session = model ? dia_session_new(model, &error) : NULL;
    bool ok = session && dia_session_set_input(session, dia_model_input(model, 0)->name, &x, &error) == DIA_OK &&
              dia_session_run(session, &error) == DIA_OK &&
              dia_model_save(model, "\xE7\x8A\xAC.onnx", &error) == DIA_OK;
    int rows = ok ? (int)dia_session_output(session, 0)->shape[2] : 0;
    dia_session_free(session);
    dia_model_free(model);
    return rows;
}
