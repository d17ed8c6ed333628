"""What makes an algorithm a Keras model: building, compiling, fitting, acting and saving."""
