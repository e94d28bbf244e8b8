/* The driver, as a C string. */
#include "common/embed.inc"
    embed_text SYMBOL(ray_driver_script), driver.py
