/* This node's network interfaces. */
#pragma once

#include "common/pool.h"

/* Addresses at which other machines might reach this one: no loopback or link-local ones, and
 * container bridges last. */
struct strings interfaces_addresses(struct pool *pool);
/* The interface whose address this node sends from to reach `address`, or NULL. */
char *interfaces_towards(struct pool *pool, const char *address);
/* A port that is free now, and lies below those that outgoing connections take. 0 if none is. */
uint32_t interfaces_free_port(void);
