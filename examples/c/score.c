/* Runs a model with one float input, "x", and one float output: score MODEL */

#include <doppio/c_api.h>
#include <stdio.h>

int main(int argc, char** argv) {
  const char* path = argc == 2 ? argv[1] : "";

  const float row[] = {-1, 0.5F, 3};
  const int64_t dims[] = {1, 3};
  const char* name = "x";
  doppio_predictor* model = NULL;
  doppio_tensor *x = NULL, *y = NULL;
  doppio_run_options* deadline = NULL;

  doppio_error* error = doppio_predictor_load(path, NULL, &model);
  if (!error) error = doppio_tensor_borrow(DOPPIO_FLOAT, dims, 2, row, sizeof row, &x);
  if (!error) error = doppio_run_options_new(1000000, &deadline);
  const doppio_tensor* input = x;
  if (!error) error = doppio_predictor_run(model, &name, &input, 1, deadline, &y, 1);
  if (error) fprintf(stderr, "%s\n", doppio_error_message(error));

  if (y && doppio_tensor_dtype(y) == DOPPIO_FLOAT) {
    const float* values = doppio_tensor_data(y);
    for (size_t i = 0; i < doppio_tensor_size(y); ++i) printf("%g ", values[i]);
    puts("");
  }
  const int status = error ? 1 : 0;
  doppio_error_free(error);
  doppio_run_options_free(deadline);
  doppio_tensor_free(y);
  doppio_tensor_free(x);
  doppio_predictor_free(model);
  return status;
}
