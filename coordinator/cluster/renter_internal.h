/* What the renter's own files share. */
#pragma once

#include "coordinator/cluster/renter.h"

/* renter.c */
bool renter_is_by_name(const struct renter *renter);
struct provider *renter_provider_of(const struct renter *renter, const struct offer *offer);
/* Has the offer that was taken last be taken next. */
void renter_put_back(struct renter *renter);

/* vacancies.c */
bool renter_owns(const struct renter *renter, const struct machine *machine);
/* Whether the provider can be asked about its machine, listed or not. */
bool vacancy_is_traceable(const struct vacancy *vacancy);
/* Ends the wait for each request that has shown up. Returns whether any is still awaited that only
 * a listing can tell of. */
bool vacancies_note_arrivals(struct renter *renter);
/* Asks after each machine that is not listed as running. Sets `awaited` if one may yet be. */
int vacancies_trace(struct renter *renter, bool *awaited, struct dt_err *err);
/* For a request that has not shown up in time. A machine that its reply named is destroyed
 * unseen; of any other we can only warn. */
int vacancy_give_up(struct renter *renter, struct vacancy *vacancy, struct dt_err *err);
