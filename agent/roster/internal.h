/* Shared by the files of this folder. The lock is never held while the network is waited for. */
#pragma once

#include "agent/group/regroup.h"
#include "agent/roster/roster.h"

struct peer {
    char node_id[80];
    const Dt__Member *member; /* NULL for one that came by itself, which is never dialled */
    bool is_ready, is_being_called, knows_end;
    uint64_t epoch_counter;
    int64_t heard_at, missed_since, call_at, sits_out_until;
};

struct roster {
    struct local_node *node;
    struct roster_hooks hooks;

    struct monitor lock;
    bool has_thread;
    struct pool pool;
    Dt__Roster *list; /* NULL if there is none */
    struct peer *peers;
    size_t peer_count, next_to_ask;
    /* A lead that has been away may have been replaced, until it has all its members again. */
    bool was_away;
    /* As the lead last said, on another node. */
    int64_t job_active_at;
    bool job_is_over;

    /* The thread's alone. */
    struct regrouping regrouping;
    bool is_holding;
    int64_t over_since, asks_another_at;
};

/* With the lock held. */
bool roster_leads(const struct roster *roster);
struct peer *roster_find(struct roster *roster, const char *node_id);

/* Without it. */
Dt__Muster *roster_describe_self(struct roster *roster, struct job *job, struct pool *pool);
void roster_hear(struct roster *roster, struct job *job, const Dt__Muster *theirs);
void roster_call_those_missed(struct roster *roster, struct job *job); /* call.c */
void roster_lead(struct roster *roster, struct job *job);              /* lead.c */
Dt__Lineup *lineup_of(struct pool *pool, const Dt__JobSpec *job);      /* lineup.c */
