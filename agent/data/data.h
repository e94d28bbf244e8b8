/* A job's data on this node. docs/reference/data.md has the rules. */
#pragma once

#include "agent/logs/spool.h"
#include "agent/node/local_node.h"
#include "proto/rpc_server.h"
#include "proto/stream_link.h"
#include "storage/staging.h"

/* stage.c: the Stage call. */
int data_stage(struct local_node *node, const struct rpc_request *request, struct dt_err *err);
char *data_folder(struct pool *pool, const struct local_node *node, const Dt__DataSet *set);

/* held.c: what has been staged, and the ListData and ReadData calls. */
int data_remember(struct local_node *node, const Dt__StageStep *staged, struct dt_err *err);
bool data_key(const struct local_node *node, uint8_t key[STREAM_KEY_BYTES]);
int data_list(const struct local_node *node, const struct rpc_request *request, struct dt_err *err);
int data_lend(const struct local_node *node, const struct rpc_request *request, struct dt_err *err);

/* own.c: with no coordinator, and with this node's own credentials. */
int data_stage_alone(const struct local_node *node, const Dt__DataSet *heading, struct spool *spool,
                     struct staging_watch watch, struct dt_err *err);
/* "" unless downloads are waiting as a server has asked. */
char *data_describe_pause(struct pool *pool);
