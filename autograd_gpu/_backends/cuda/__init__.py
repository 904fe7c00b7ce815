"""The CuPy backend. Importing it touches neither CuPy nor a device.

Functions that compute expect their arrays' device to be current (see ``runtime.run_on``), queue
their work on its current stream, and return new contiguous arrays.
"""
