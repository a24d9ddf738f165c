// usage: shop DIRECTORY SECONDS. The program that `make demo` records.
//
// It is slow while its CPUs idle. The journal thread syncs the disk with the inventory locked,
// so every checkout waits for the lock. The mailers wait too, but only for want of work.
#include "waits.h"
#include <fcntl.h>
#include <stdatomic.h>

enum { CHECKOUTS = 4, MAILERS = 2 };

static pthread_mutex_t inventory = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t outbox = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t mail_arrived = PTHREAD_COND_INITIALIZER;
static atomic_int closed;
static long orders;
static int journal;

FRAME void reserve_stock(void) {
    pthread_mutex_lock(&inventory);
    orders++;
    pthread_mutex_unlock(&inventory);
}

FRAME void price_basket(void) { spin_us(20); }

FRAME void *serve_checkouts(void *unused) {
    name_thread("checkout");
    while (!closed) {
        price_basket();
        reserve_stock();
    }
    return unused;
}

FRAME void sync_each_entry(void) {
    static const char entry[4096] = "sold";
    for (int i = 0; i < 64; i++) {
        CHECK(pwrite(journal, entry, sizeof entry, i * sizeof entry) == sizeof entry);
        CHECK(fdatasync(journal) == 0);
    }
}

FRAME void save_inventory(void) {
    pthread_mutex_lock(&inventory);
    sync_each_entry();
    pthread_mutex_unlock(&inventory);
}

FRAME void *keep_journal(void *unused) {
    name_thread("journal");
    while (!closed) {
        save_inventory();
        sleep_us(500);
    }
    return unused;
}

FRAME void *wait_for_mail(void *unused) {
    name_thread("mailer");
    pthread_mutex_lock(&outbox);
    while (!closed) pthread_cond_wait(&mail_arrived, &outbox);
    pthread_mutex_unlock(&outbox);
    return unused;
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    char path[4096];
    snprintf(path, sizeof path, "%s/orders.journal", argv[1]);
    CHECK((journal = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600)) >= 0);

    pthread_t threads[1 + CHECKOUTS + MAILERS];
    int started = 0;
    threads[started++] = start_thread(keep_journal, NULL);
    for (int i = 0; i < CHECKOUTS; i++) threads[started++] = start_thread(serve_checkouts, NULL);
    for (int i = 0; i < MAILERS; i++) threads[started++] = start_thread(wait_for_mail, NULL);

    sleep_ms(1000 * atol(argv[2]));
    pthread_mutex_lock(&outbox);
    closed = 1;
    pthread_cond_broadcast(&mail_arrived);
    pthread_mutex_unlock(&outbox);
    while (started > 0) pthread_join(threads[--started], NULL);
    CHECK(unlink(path) == 0);
    printf("shop: %ld orders in %s s\n", orders, argv[2]);
}
