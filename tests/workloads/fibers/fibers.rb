# usage: fibers.rb MS COUNT. Sleeps COUNT times, each time in a new fiber.
ms, count = ARGV.map(&:to_i)
$stdout.sync = true
puts "ready"
count.times { Fiber.new { sleep(ms / 1000.0) }.resume }
