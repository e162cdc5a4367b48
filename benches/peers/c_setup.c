/* Connection set-up in C: connects COUNT times in a row, with queues of 128 requests and one
 * registered receive on each side, and prints the mean time.
 *
 *   c_setup server|client ADDR PORT COUNT
 */
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define CHECK(ok) do { if (!(ok)) { perror(#ok); exit(1); } } while (0)

static char memory[4096];

static double seconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec * 1e-9;
}

int main(int argc, char **argv)
{
	if (argc != 5) return fputs("usage: see the top of c_setup.c\n", stderr), 2;
	int server = !strcmp(argv[1], "server"), count = atoi(argv[4]);
	struct rdma_addrinfo hints = { .ai_port_space = RDMA_PS_TCP, .ai_flags = server ? RAI_PASSIVE : 0 }, *found;
	const struct ibv_qp_init_attr wanted = { .cap = { 128, 128, 4, 4, 64 } };
	struct ibv_qp_init_attr queues = wanted;
	struct rdma_cm_id *listener, *id;
	CHECK(!rdma_getaddrinfo(argv[2], argv[3], &hints, &found));
	if (server) CHECK(!rdma_create_ep(&listener, found, NULL, &queues) && !rdma_listen(listener, 0));

	double start = 0;
	for (int i = -1; i < count; i++) { /* The first one opens the device, and is not timed. */
		if (i == 0) start = seconds();
		queues = wanted;
		CHECK(!(server ? rdma_get_request(listener, &id) : rdma_create_ep(&id, found, NULL, &queues)));
		struct ibv_mr *region = rdma_reg_msgs(id, memory, sizeof memory);
		CHECK(region && !rdma_post_recv(id, NULL, memory, sizeof memory, region));
		CHECK(!(server ? rdma_accept(id, NULL) : rdma_connect(id, NULL)));
	}
	if (!server) printf("%.1f us per connection\n", (seconds() - start) / count * 1e6);
	return 0;
}
