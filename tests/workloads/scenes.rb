# frozen_string_literal: true

# The scenes of tests/it/scripts/ruby.rs. The argument names one.

$stdout.sync = true

def ready
  puts "ready #{RUBY_VERSION[/\d+\.\d+/]}"
end

# Methods that are written in C have their caller's place in a backtrace, and some versions have
# them in Ruby instead.
def folded(place)
  label = place.label.sub(/[A-Z][\w:]*[#.]/, '')
  return label if %w[instance_eval sort_by].include?(label)
  return nil if %w[new each].include?(label) || place.path != __FILE__

  "#{label} (scenes.rb:#{place.lineno})"
end

# Prints the backtrace of its caller's line, as if that had called sleep. Returns the seconds.
def trace(seconds)
  return seconds if Thread.current[:traced]

  Thread.current[:traced] = true
  puts "trace #{[*caller_locations.reverse.filter_map { folded(_1) }, 'sleep'].join(';')}"
  seconds
end

class Order
  def initialize(seconds)
    @seconds = seconds
    steps
  end

  def steps
    [1].sort_by { instance_eval { größe } }
  end

  def größe
    long_method
  end

  # Its call lies beyond the first blocks of its table of lines.
  class_eval <<~RUBY, __FILE__, 1000
    def long_method
      sum = 0
      #{"sum += @seconds.to_i\n" * 200}
      a_method_whose_name_is_too_long_to_be_embedded_in_its_string_object
    end
  RUBY

  def a_method_whose_name_is_too_long_to_be_embedded_in_its_string_object
    sleep(trace(@seconds)) while @seconds
  end
end

def in_two_threads(seconds)
  threads = [Thread.current, Thread.new { Order.new(seconds) }]
  Thread.new do
    Thread.pass until threads.all? { _1[:traced] && _1.stop? }
    ready
  end
  Order.new(seconds)
end

def sleeps
  in_two_threads(3600)
end

def naps
  in_two_threads(0.01)
end

def fiber
  Fiber.new { naps }.resume
end

def step(round)
  sleep(round < 200 ? 0 : trace(0.01))
  ready if round == 200
end

def compiled
  abort 'YJIT is off' unless RubyVM::YJIT.enabled?
  round = 0
  step(round += 1) while round
end

def crunch(sum)
  i = 0
  sum = ((sum * 31) + (i += 1)) % 1_000_003 while i < 100_000
  sum
end

def spins
  ready
  sum = 0
  sum = crunch(sum) while sum
end

def tick
  sleep(0.001)
end

def hog
  Thread.new { loop { tick } }
  spins
end

def hold(lock)
  lock.synchronize { sleep }
end

def wait_for_lock(lock)
  lock.synchronize { nil }
end

def wait_for_work(queue)
  queue.pop
end

def wait_for_room(queue)
  2.times { queue << 1 }
end

def wait_for_signal(lock, condition)
  lock.synchronize { condition.wait(lock) }
end

def wait_for_thread(thread)
  thread.join
end

def wait_for_ever
  sleep
end

def waits
  lock = Mutex.new
  holder = Thread.new { hold(lock) }
  Thread.pass until lock.locked?
  threads = [
    Thread.new { wait_for_lock(lock) }, Thread.new { wait_for_work(Queue.new) },
    Thread.new { wait_for_room(SizedQueue.new(1)) }, Thread.new { wait_for_thread(holder) },
    Thread.new { wait_for_signal(Mutex.new, ConditionVariable.new) }
  ]
  Thread.pass until threads.all?(&:stop?)
  ready
  wait_for_ever
end

def wait_for_monitor(monitor)
  monitor.synchronize { nil }
end

def wait_for_client(server)
  server.accept
end

def wait_for_reply(server)
  Net::HTTP.new('127.0.0.1', server.addr[1], nil).get('/')
end

# The waits of the standard library.
def library
  %w[rbconfig monitor net/http].each { require _1 }
  monitor = Monitor.new
  monitor.enter
  servers = Array.new(2) { TCPServer.new('127.0.0.1', 0) }
  Thread.new { wait_for_reply(servers[0]) }
  (client = servers[0].accept).gets
  threads = [Thread.new { wait_for_monitor(monitor) }, Thread.new { wait_for_client(servers[1]) }]
  Thread.pass until threads.all?(&:stop?)
  ready
  sleep
  client.close
end

def take_turn(lock)
  lock.synchronize { sleep(0.01) }
  sleep(0.001)
end

def produce(queue)
  sleep(0.01)
  queue << 1
end

# The same waits, but they end.
def handoffs
  lock = Mutex.new
  queue = Queue.new
  Thread.new { loop { take_turn(lock) } }
  Thread.new { loop { wait_for_lock(lock) || sleep(0.002) } }
  Thread.new { loop { wait_for_work(queue) } }
  ready
  loop { produce(queue) }
end

def feeds
  ready while sleep(0.01)
end

SCRIPTS = Array.new(8) { "script#{_1}.rb" }

# Each script is collected, and the next takes its place.
def evals
  ready
  SCRIPTS.cycle do |file|
    4.times do
      eval('sleep(0.01)', nil, file)
      GC.start
    end
  end
end

# Each child has its script where the others have theirs.
def forks
  GC.disable
  ready
  loop do
    SCRIPTS.each { |file| fork || eval('50.times { sleep(0.01) }; exit!', nil, file) }
    Process.waitall
  end
end

send(ARGV[0])
