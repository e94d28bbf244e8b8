/* keeper://HOST:PORT/FOLDER is the pod that keeps a Kubernetes job's saves, as the job's own pods
 * reach it. It serves checkpoints, and nothing that needs a listing. */
#pragma once

#define KEEPER_SCHEME "keeper://"
#define KEEPER_KEY_VARIABLE "DTRAIN_KEEPER_KEY"
