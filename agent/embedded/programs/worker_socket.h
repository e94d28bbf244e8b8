/* What workers, and the programs that the agent carries, ask of their agent.
 *
 * A connection to the Unix socket carries one request, which is a line. The answer is a line that
 * starts with "ok", or "error" and the reason.
 *
 *   put NAME SIZE, then the bytes    ok 0
 *   get NAME                         ok SIZE, then the bytes, once some worker has put them
 *   commit                           ok 0, once the checkpoint folders are a version
 *   tell SIZE, then that much JSON   ok, or "ok stopping" if the workers are being stopped
 *   listen INODE                     ok; other members may connect to that socket
 *   connect POSITION PORT            ok, with a socket that leads there
 *   accept POSITION SOURCE_PORT      ok, with the socket that this accept token stands for */
#pragma once

#define WORKER_SOCKET_VARIABLE "DTRAIN_AGENT_SOCKET" /* '@' and an abstract name */
#define MESH_ADDRESS_VARIABLE "DTRAIN_MESH_ADDRESS"
#define MESH_INTERFACE "dtrain0"

enum {
    /* Member n, from 1, is 127.77.0.n, and its accept tokens come from 127.78.0.n. */
    MESH_NETWORK = 77,
    ACCEPT_TOKEN_NETWORK = 78,
    SHARED_NAME_LIMIT = 64,
    SHARED_VALUE_LIMIT = 4096,
    NEWS_BYTES_LIMIT = 4096
};
